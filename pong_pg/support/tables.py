"""Tables for the terminal."""

import io
from collections.abc import Sequence

from pong_pg.support.errors import printable

UNLIMITED = 100_000


def aligned(rows: Sequence[Sequence[str]], width: int = UNLIMITED) -> list[str]:
    """The lines of a table. Cells are wrapped if the table would be wider than `width`."""
    # rich is imported here so that --help need not wait for it.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for _ in rows[0] if rows else ():
        table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # a Text is never read as markup
    output = io.StringIO()
    Console(file=output, width=width, color_system=None, force_jupyter=False).print(table)
    return [line.rstrip() for line in output.getvalue().splitlines()]
