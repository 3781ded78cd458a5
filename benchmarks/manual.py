"""Writes the tables of docs/commands.md that follow from the code: python -m benchmarks.manual

Each stands between two comments, such as <!-- settings --> and <!-- end -->.
"""

import re
import shlex
from pathlib import Path

from pong_pg.cli.flags import shown_default
from pong_pg.recipes import PRESETS
from pong_pg.settings.declared import SECTIONS
from pong_pg.settings.values import fields_of, flag
from pong_pg.training.config import Config
from pong_pg.training.resolving import unread

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
COMMANDS = ["", "--preset quick", "--algo reinforce", "--preset course"]
COMMANDS += ["--env ALE/Breakout-v5", "--env CartPole-v1"]
COLUMNS = ["steps", "num_envs", "rollout_steps", "minibatch_size", "epochs"]
COLUMNS += ["lr", "entropy", "discount"]


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def presets() -> str:
    rows = []
    for preset, aim in PRESETS.items():
        config = Config(preset=preset)
        values = [f"`{config.network}`", f"{config.steps:,}", f"{config.sticky:g}"]
        rows.append([f"`{preset}`", aim[0].upper() + aim[1:], *values])
    return table(["`--preset`", "It aims for", "Network", "PPO's steps", "Sticky actions"], rows)


def recipes() -> str:
    rows = []
    for flags in COMMANDS:
        words = shlex.split(flags)
        config = Config(**dict(zip(words[::2], words[1::2], strict=True)))
        not_read = unread(config.as_dict())
        cells = ["" if n in not_read else shown_default(getattr(config, n)) for n in COLUMNS]
        rows.append([f"`{shlex.join(['train.py', *words])}`", f"`{config.recipe.used}`", *cells])
    return table(["Command", "Recipe", *(f"`{name}`" for name in COLUMNS)], rows)


def settings() -> str:
    defaults = Config().as_dict()
    parts = []
    for title, introduction, groups in SECTIONS:
        rows = []
        for name, declared in fields_of(*groups).items():
            if name in defaults:  # a group also holds the settings that it inherits
                default = shown_default(defaults.pop(name))
                rows.append([f"`{flag(name)}`", default, declared.metadata["help"]])
        parts += [f"### {title}", introduction, table(["Flag", "Default", "Meaning"], rows)]
    return "\n\n".join(filter(None, parts))


def updated(page: str) -> str:
    tables = {"presets": presets, "recipes": recipes, "settings": settings}
    return re.sub(
        r"(?s)<!-- (\w+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{tables[found[1]]()}\n\n<!-- end -->",
        page,
    )


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
