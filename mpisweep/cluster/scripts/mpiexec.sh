# Sets `start` to the words that start one rank on each of the hosts given.
start_on() {
  local file
  file=$(mktemp -p "$scratch")
  printf '%s\n' "$@" >"$file"
  start=("${launcher[@]}" -n $# --hostfile "$file")
}
