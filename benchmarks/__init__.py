"""Commands that measure the published figures. Run them as `python -m benchmarks.NAME`."""
