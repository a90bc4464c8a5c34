"""The running sweep: the loop that every rank turns, rank 0's side of it and every node's side."""
