"""Sums over all processes at each step. It goes on for as long as the file named first exists."""

import os
import sys
import time

import torch
from torch import distributed

distributed.init_process_group("gloo")
step = 0
while True:
    step += 1
    total = torch.tensor([distributed.get_rank() + 1, os.path.exists(sys.argv[1])])
    distributed.all_reduce(total)
    print(f"step {step} loss {total[0]} at {os.environ['MASTER_ADDR']}", flush=True)
    if not total[1]:
        break
    time.sleep(0.05)
distributed.destroy_process_group()
