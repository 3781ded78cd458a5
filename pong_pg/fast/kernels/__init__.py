"""The compiled code that runs a plan. `tables.py` says what it all works on."""
