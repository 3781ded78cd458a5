"""Makes a user's module from what --network says: FILE.py:CLASS(ARGUMENTS)+WORD."""

import ast
import inspect
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from pong_pg.networks.network import Spaces
from pong_pg.support.errors import InputError, unknown

# Each settles one question about a network, if trying it does not. The last of a pair wins.
OUTPUT_WORDS = ("features", "logits")
INPUT_WORDS = ("floats", "bytes")
_COUNTS_ACTIONS = re.compile(r"(n_?|num_)?actions|n_act|act(ion)?_(size|dim|num)")
_COUNTS_CHANNELS = re.compile(r"(in_|input_|n_|num_)?channels")


class Details(NamedTuple):
    """What follows the class's name. Each is empty if it was left for us to work out."""

    arguments: str
    gives: str
    takes: str

    @staticmethod
    def read(text: str) -> "Details":
        arguments, bracket, rest = text.rpartition(")")
        before, *words = rest.split("+")
        if before:
            raise _not_arguments(text)
        gives = takes = ""
        for word in words:
            if word in OUTPUT_WORDS:
                gives = word
            elif word in INPUT_WORDS:
                takes = word
            else:
                raise unknown("word after the + of --network,", word, OUTPUT_WORDS + INPUT_WORDS)
        return Details(arguments + bracket, gives, takes)


def arguments_for(
    target: Callable[..., Any], written: str, spaces: Spaces
) -> inspect.BoundArguments:
    """The arguments that were written out, or else those that the parameters' names ask for."""
    signature = inspect.signature(target)
    names = _names(spaces)
    positional, named = _evaluate(written, names) if written else _implied(signature, names)
    try:
        return signature.bind(*positional, **named)
    except TypeError as error:
        name = getattr(target, "__name__", "CLASS")
        raise InputError(
            f"{name}({', '.join(signature.parameters)}) cannot be made: {error}. Write its "
            f'arguments out, as in --network "FILE.py:{name}(observation_shape, actions)". They '
            f"may be Python literals, and the names {', '.join(names)}."
        ) from None


def stated_actions(arguments: inspect.BoundArguments) -> int | None:
    """The number of actions that the constructor is told, or has as a default."""
    for name, parameter in arguments.signature.parameters.items():
        value = arguments.arguments.get(name, parameter.default)
        if _COUNTS_ACTIONS.fullmatch(name) and isinstance(value, int):
            return value
    return None


def _names(spaces: Spaces) -> dict[str, Any]:
    shape = spaces.observation_shape
    observations = Box(0, 255, shape, np.uint8) if spaces.pixels else Box(-np.inf, np.inf, shape)
    actions: Box | Discrete = Discrete(spaces.actions)
    if spaces.continuous:
        actions = Box(np.array(spaces.low, np.float32), np.array(spaces.high, np.float32))
    both = {"observation_space": observations, "action_space": actions}
    # Constructors only ask an env for its spaces, so a policy can be loaded without making one.
    envs = SimpleNamespace(
        **both, single_observation_space=observations, single_action_space=actions
    )
    return {"observation_shape": shape, "actions": spaces.actions, "envs": envs} | both


def _evaluate(written: str, names: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The values are read, and never run as code."""

    class WithValues(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.Constant:
            if node.id not in names:
                raise unknown("name among the arguments of --network,", node.id, names)
            return ast.Constant(names[node.id])

    def value_of(node: ast.expr) -> Any:
        return ast.literal_eval(WithValues().visit(node))

    try:
        call = ast.parse(f"f{written}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        named = {str(keyword.arg): value_of(keyword.value) for keyword in call.keywords}
        return [value_of(node) for node in call.args], named
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise _not_arguments(written) from None


def _not_arguments(text: str) -> InputError:
    return InputError(
        f"the arguments of --network must be Python literals or names, as in Net((4, 84, 84), "
        f"actions), and not {text[:100]!r}."
    )


def _implied(
    signature: inspect.Signature, names: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A parameter with a default keeps it, unless it comes first and could be a shape."""
    shape = names["observation_shape"]
    positional, named = [], {}
    for place, (name, parameter) in enumerate(signature.parameters.items()):
        default = parameter.default
        if default is not parameter.empty:
            if place == 0 and (default is None or isinstance(default, tuple | list)):
                positional.append(shape)
        elif name in names:
            named[name] = names[name]
        elif name == "env":
            named[name] = names["envs"]
        elif _COUNTS_ACTIONS.fullmatch(name):
            named[name] = names["actions"]
        elif _COUNTS_CHANNELS.fullmatch(name):
            named[name] = shape[0]
        elif place == 0 and parameter.kind != parameter.VAR_KEYWORD:
            positional.append(shape)
    return positional, named
