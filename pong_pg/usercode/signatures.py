"""What a user's function asks for, as far as its source shows. None of it is run."""

import ast
from collections.abc import Collection

from pong_pg.usercode.references import functions_in, parameters_with_defaults, split_reference


def defaults_of(reference: str) -> dict[str, object]:
    """Each parameter of a function, with its default if that is a plain value, and else None."""
    path, name = split_reference(reference)
    return {
        parameter.arg: default.value if isinstance(default, ast.Constant) else None
        for parameter, default in parameters_with_defaults(functions_in(path)[name])
    }


def inputs_asked_by(reference: str, inputs: Collection[str]) -> set[str]:
    """Which of these inputs a function takes. If its source does not say, it may take them all."""
    path, name = split_reference(reference)
    function = functions_in(path).get(name)
    if function is None or function.args.kwarg:
        return set(inputs)
    return defaults_of(reference).keys() & set(inputs)
