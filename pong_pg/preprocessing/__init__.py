"""Preprocessing: from the console's frame to what a network gets. Begin with stages.py."""
