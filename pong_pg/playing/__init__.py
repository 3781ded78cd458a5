"""What can be done with a trained policy: load, score, watch, play against and export it."""
