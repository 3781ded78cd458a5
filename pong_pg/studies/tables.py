"""A table is a list of rows, each a dict from a column's name to a value. pandas writes it out.

The cells hold names that users chose, so each format keeps them as plain text.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pong_pg.support.errors import printable

if TYPE_CHECKING:
    from pandas import DataFrame

Table = Sequence[Mapping[str, Any]]

# pandas' own escaping misses the last five of these.
LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def data_frame(table: Table, dtype: type | None = None) -> "DataFrame":
    import pandas  # it is slow to import, and a study needs it only at its end

    return pandas.DataFrame(list(table), dtype=dtype)


def as_csv(table: Table) -> str:
    safe = [{_not_a_formula(name): _not_a_formula(row[name]) for name in row} for row in table]
    # As objects, whole numbers stay whole in a column that has gaps.
    return data_frame(safe, object).to_csv(index=False, lineterminator="\n")


def as_lines(table: Table) -> list[str]:
    """The table for a terminal."""
    frame = _for_reading(table)
    for name, column in frame.items():  # pandas would put text against the right edge
        frame[name] = column.str.ljust(max(len(name), *map(len, column)) + 1)
    return [line.rstrip() for line in frame.to_string(index=False, justify="left").splitlines()]


def as_html(table: Table) -> str:
    return _for_reading(table).to_html(index=False, border=0, justify="left")


def as_latex(table: Table) -> str:
    """A tabular environment that needs no package."""
    escapes = str.maketrans(LATEX_ESCAPES)

    def escaped(text: str) -> str:
        return text.translate(escapes)

    style = _for_reading(table).map(escaped).rename(columns=escaped).style.hide()
    rules = [{"selector": f"{where}rule", "props": ":hline;"} for where in ("top", "mid", "bottom")]
    return style.set_table_styles(rules).to_latex()


def _for_reading(table: Table) -> "DataFrame":
    """Every cell as text, without the columns that are empty in every row."""
    frame = data_frame(table, object).map(lambda cell: printable(str(cell)))
    filled = frame.loc[:, (frame != "").any()]
    return filled.replace("", "-").rename(columns=printable)


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
