"""Declaring, reading, merging and saving settings. Nothing here needs torch."""
