"""The compiled twin of the correlation network, and of its rollouts."""
