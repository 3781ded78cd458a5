"""Finds the game that --env and the other settings describe."""

from collections.abc import Mapping
from typing import Any

from pong_pg.games.atari import AtariGame
from pong_pg.games.game import Game
from pong_pg.games.pong import Pong
from pong_pg.games.rules import parse_atari_id
from pong_pg.games.vector import VectorGame
from pong_pg.settings.declared import GAME_FIELDS
from pong_pg.settings.values import refuse_unused, take


def game_class(env: str) -> type[Game]:
    atari_id = parse_atari_id(env)
    if atari_id is None:
        return VectorGame
    return Pong if atari_id.rom == "pong" else AtariGame


def game_for(settings: Mapping[str, Any]) -> Game:
    kind = game_class(settings["env"])
    refuse_unused(settings, GAME_FIELDS, kind, settings["env"])
    return take(kind, settings)
