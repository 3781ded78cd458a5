"""Networks, the policy built on them, acting with it, and its file."""
