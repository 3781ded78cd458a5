"""Experience: collecting it from the envs, and giving each action its credit."""
