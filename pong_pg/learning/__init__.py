"""What the algorithms share: rollouts, the surrogate on a batch, optimisers and the critic."""
