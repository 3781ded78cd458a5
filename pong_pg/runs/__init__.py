"""Training runs: the loop, its folder, checkpoints, and what a run makes at its end."""
