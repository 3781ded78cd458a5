import sys

from pong_pg.cli.main import main

sys.exit(main())
