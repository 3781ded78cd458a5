"""Writes the manual's tables that follow from the code: python -m benchmarks.manual

Each stands between two comments, such as <!-- recipes --> and <!-- end -->.
"""

import re
import shlex
from pathlib import Path

from pong_pg.cli.flags import shown_default
from pong_pg.recipes import NAMED_SURROGATES, PRESETS, SURROGATE_SETTINGS
from pong_pg.settings.values import flag
from pong_pg.training.config import Config
from pong_pg.training.resolving import unread

DOCS = Path(__file__).parents[1] / "docs"
COMMANDS = ["", "--algo reinforce", "--algo vpg", "--algo trpo"]
COLUMNS = ["steps", "num_envs", "rollout_steps", "lr", "entropy", "discount"]


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def presets() -> str:
    rows = []
    for preset, aim in PRESETS.items():
        config = Config(preset=preset)
        values = [f"`{config.network}`", f"{config.sticky:g}"]
        rows.append([f"`{preset}`", aim[0].upper() + aim[1:], *values])
    return table(["`--preset`", "It aims for", "Network", "Sticky actions"], rows)


def recipes() -> str:
    rows = []
    for flags in COMMANDS:
        words = shlex.split(flags)
        config = Config(**dict(zip(words[::2], words[1::2], strict=True)))
        not_read = unread(config.as_dict())
        cells = ["" if n in not_read else shown_default(getattr(config, n)) for n in COLUMNS]
        rows.append([f"`{shlex.join(['train.py', *words])}`", *cells])
    return table(["Command", *(f"`{flag(name)}`" for name in COLUMNS)], rows)


def surrogates() -> str:
    """The last of their settings, the critic, is the same for all."""
    header = [f"`{flag(name)}`" for name in ("surrogate", *SURROGATE_SETTINGS[:-1])]
    rows = [[f"`{name}`", *values[:-1]] for name, values in NAMED_SURROGATES.items()]
    return table(header, rows)


def updated(page: str) -> str:
    tables = {"presets": presets, "recipes": recipes, "surrogates": surrogates}
    return re.sub(
        r"(?s)<!-- (\w+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{tables[found[1]]()}\n\n<!-- end -->",
        page,
    )


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
