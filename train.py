"""Run `python train.py --help`."""

import sys

from pong_pg.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
