"""A small GPT trained with DeepSpeed, for the demo sweep. Start it as `torchrun -m mpisweep.demo`."""
