"""Run `python play.py --help`."""

import sys

from pong_pg.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["play", *sys.argv[1:]]))
