"""What a user's function asks for, as far as its source shows. None of it is run."""

import ast
from collections.abc import Collection
from typing import NamedTuple

from pong_pg.usercode.references import functions_in, is_reference, split_reference


class Parameter(NamedTuple):
    default: object
    """None, unless it is a plain value."""
    annotation: object

    @property
    def is_whole(self) -> bool:
        """Whether it seems to take whole numbers."""
        if self.annotation in (int, "int"):
            return True
        return type(self.default) is int and self.annotation not in (float, "float")


def parameters_in(function: ast.FunctionDef) -> dict[str, Parameter]:
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    required = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*required, *arguments.defaults, *arguments.kw_defaults]
    parameters = {}
    for argument, default in zip(positional + arguments.kwonlyargs, defaults, strict=True):
        value = default.value if isinstance(default, ast.Constant) else None
        parameters[argument.arg] = Parameter(value, getattr(argument.annotation, "id", None))
    return parameters


def parameters_of(choice: str) -> dict[str, Parameter]:
    """It is empty unless `choice` is the FILE:NAME of a `def`."""
    function = _definition(choice) if is_reference(choice) else None
    return parameters_in(function) if function else {}


def inputs_asked_by(reference: str, inputs: Collection[str]) -> set[str]:
    """Which of these inputs a function takes. If its source does not say, it may take them all."""
    function = _definition(reference)
    if function is None or function.args.kwarg:
        return set(inputs)
    return parameters_in(function).keys() & set(inputs)


def _definition(reference: str) -> ast.FunctionDef | None:
    path, name = split_reference(reference)
    return functions_in(path).get(name)
