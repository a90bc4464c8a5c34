# Sets `start` to the words that start one rank on each of the hosts given.
start_on() {
  local IFS=,
  start=("${launcher[@]}" --kill-on-bad-exit=1 --nodes=$# --ntasks=$# --ntasks-per-node=1 --nodelist="$*")
}
