"""Environments: what is played, on which emulator, and what the agent sees. No torch here."""
