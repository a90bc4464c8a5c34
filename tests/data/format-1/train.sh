# A stand-in trainer: train.sh LAYOUT MICRO_BATCH
[ "$1$2" != b2 ] || sleep "${PAUSE:-0}"
[ "$1$2" != b1 ] || { echo "ValueError: layout b needs an even micro-batch"; exit 1; }
[ "$2" -lt 4 ] || { echo "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"; exit 1; }
echo "step 1 time 9.5 loss nan"
for step in 2 3; do echo "step $step time 0.$((9 - $2)) loss 2.$step"; done
