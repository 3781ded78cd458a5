"""Reads the course's `torch.save(policy, ...)` files without running any code from them.

Such a file is a pickle of a whole module. Here tensors are rebuilt from their bytes, and every
other class or function that the pickle names becomes an inert stand-in.
"""

import contextlib
import io
import logging
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils import vector_to_parameters

from pong_pg.games.pong import Pong
from pong_pg.networks.network import Spaces
from pong_pg.networks.policy import Policy
from pong_pg.playing.policy_file import MAX_POLICY_BYTES, SavedPolicy
from pong_pg.settings.declared import GAME_FIELDS
from pong_pg.settings.values import read_values
from pong_pg.support.errors import InputError
from pong_pg.support.tensorfiles import LEGACY_MAGIC, read_checked
from pong_pg.usercode.references import absolute_reference, is_reference

log = logging.getLogger(__name__)
GAME = Pong(frame_stack=2, actions="two", course_timing=True)
_STORAGE_TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2"}
_STORAGE_TYPES |= {"LongStorage": "<i8", "IntStorage": "<i4", "ByteStorage": "u1"}
_LAYER_KINDS = {"Conv2d", "Linear", "ReLU", "Sigmoid", "Flatten", "Sequential", "ModuleList"}
_WRAPPERS = {"DataParallel", "DistributedDataParallel", "OptimizedModule"}


class _Inert:
    """Stands in for any class or function. It does nothing, except to keep its state."""

    name = ""
    state: Any = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    __setitem__ = append = extend = __call__ = __init__


class _Storage(NamedTuple):
    dtype: str
    key: str


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle._Unpickler):
    """It builds on the unpickler in Python, as a few bytes can make the C one take gigabytes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Each call makes new objects, since a pickle can set attributes on whatever it is handed.
        match module, name:
            case "collections", "OrderedDict":
                return lambda pairs=(): OrderedDict(pairs)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _Tensor(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch.nn.parameter", "Parameter":
                return lambda tensor, *_: tensor
        return type("Inert", (_Inert,), {"name": name})

    def persistent_load(self, identifier: Any) -> Any:
        if identifier[0] == "module":  # the legacy format keeps a class's source beside it
            return identifier[1]
        storage = _Storage(_STORAGE_TYPES[identifier[1].name], str(identifier[2]))
        self.dtypes[storage.key] = storage.dtype
        return storage


def open_course_policy(path: Path, network: str | None, screens: str | None) -> SavedPolicy:
    raw = read_checked(path, MAX_POLICY_BYTES)
    if network and is_reference(network):
        return _open_with_class(raw, path, absolute_reference(network), screens)
    if network not in (None, "course", "course-binary"):
        raise InputError(
            f"{path} is from the course. Its --network is course, course-binary, or your own "
            "class as FILE.py:CLASS."
        )
    if screens is not None:
        raise InputError(
            f"{path} is played on the course's screens. Leave out --screens, or name your class "
            "with --network FILE.py:CLASS."
        )
    policy = _load(raw, path, network or "course")
    if network is None:
        log.warning(
            "A course policy does not say how its screens were preprocessed, so the course's "
            "greys are assumed. If yours were 0 and 1, add --network course-binary."
        )
    return SavedPolicy(policy, GAME)


def _open_with_class(raw: bytes, path: Path, network: str, screens: str | None) -> SavedPolicy:
    """The user's class says what the layers do, and the file gives their weights, by name."""
    if screens is None:
        log.warning(
            "A course policy does not say how its screens were preprocessed, so the course's "
            "greys are assumed. If you had a function of your own, add --screens FILE.py:NAME."
        )
    elif is_reference(screens):
        screens = absolute_reference(screens)
    game = replace(GAME, **read_values(GAME_FIELDS, {"screens": screens or "course"}))
    with contextlib.closing(game.make_envs(1, 1, copy=False)) as envs:
        spaces = Spaces.of(envs.single_observation_space, envs.single_action_space)
    with torch.random.fork_rng(devices=[]):
        policy = Policy(spaces, network, "none")
    trunk: Any = policy.trunk
    if not trunk.has_heads:
        raise InputError(f"{trunk.name} gives {trunk.reading}. Name the class of the whole policy.")
    with _unpickled(raw, path, trunk.module) as (saved, storages):
        tensors = _fitted_to(trunk.module, _tensors(saved), path)
        weights = {name: _values(one, storages).reshape(one.shape) for name, one in tensors.items()}
    if any(np.isnan(values).any() for values in weights.values()):
        raise InputError(f"{path} holds weights that are not numbers: its training diverged.")
    trunk.module.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
    return SavedPolicy(policy, game)


def _fitted_to(
    module: torch.nn.Module, tensors: dict[str, _Tensor], path: Path
) -> dict[str, _Tensor]:
    """The file's tensors that are the module's, by their names in its `state_dict`."""
    wanted = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    for wrapper in ("module.", "_orig_mod."):  # of DataParallel and torch.compile
        if tensors.keys().isdisjoint(wanted):
            tensors = {name.removeprefix(wrapper): one for name, one in tensors.items()}
    unsaved = dict(module.named_buffers()).keys() - wanted.keys()
    for name in sorted((wanted.keys() | tensors.keys()) - unsaved):
        theirs = tuple(tensors[name].shape) if name in tensors else None
        if theirs != wanted.get(name):
            raise InputError(
                f"the weights in {path} do not fit {type(module).__name__}: {name[:60]!r} is "
                f"{theirs or 'missing'} in the file, and {wanted.get(name) or 'missing'} in the "
                "class. Name the class as it was when the policy was saved."
            )
    return {name: tensors[name] for name in wanted}


def blank_policy(network: str = "course") -> Policy:
    """An untrained policy with the course's network. Making it uses up no random numbers."""
    with torch.random.fork_rng(devices=[]):
        return Policy(Spaces(GAME.observation_shape, True, 2), network, "none")


def _load(raw: bytes, path: Path, network: str) -> Policy:
    policy = blank_policy(network)
    wanted = [tuple(parameter.shape) for parameter in policy.parameters()]
    with _unpickled(raw, path, policy) as (saved, storages):
        modules = [(kind, fields) for _, kind, fields in _modules(saved)]
        while len(modules) > 1 and modules[0][0] in _WRAPPERS:
            del modules[0]
        tensors = list(_tensors(saved, buffers=False).values())
        shapes = [tuple(tensor.shape) for tensor in tensors]
        if len(wanted) != len(shapes) or set(wanted) != set(shapes):
            listing = ", ".join("x".join(map(str, shape)) for shape in shapes if len(shape) > 1)
            raise _another_architecture(path, f"weights {listing[:120]}")
        for kind, fields in modules[1:]:
            oddity = _oddity(kind, fields)
            if oddity:
                raise _another_architecture(path, oddity)
        # Every shape in the course's network is different, so layer names do not matter.
        flat = np.concatenate([_values(tensors[shapes.index(s)], storages) for s in wanted])
        if not np.isfinite(flat).all():
            raise InputError(f"{path} holds weights that are not numbers: its training diverged.")
    vector_to_parameters(torch.from_numpy(flat), policy.parameters())
    return policy


@contextlib.contextmanager
def _unpickled(
    raw: bytes, path: Path, like: torch.nn.Module
) -> Iterator[tuple[Any, dict[str, bytes]]]:
    """The file's network that is most `like` this one, and the bytes of its tensors."""
    try:
        root, storages = _read_zip(raw) if raw.startswith(b"PK") else _read_legacy(raw)
        saved = _the_network(root, path, {tuple(p.shape) for p in like.parameters()})
        if not _shapes(saved):
            raise InputError(f"{path} holds no network's weights. Name a saved policy.")
        yield saved, storages
    except InputError:
        raise
    except Exception:  # A pickle that we do not understand can fail in any way.
        if raw.startswith(b"PK"):  # An archive has checksums, and they were right.
            raise InputError(f"{path} was saved by torch, but holds no Pong policy.") from None
        raise InputError(f"{path} is damaged, or is not a saved policy. Copy it again.") from None


def _another_architecture(path: Path, difference: str) -> InputError:
    return InputError(
        f"{path} is a network of another architecture than the course's ({difference}). "
        "Its forward() is not in the file, so name its class with --network FILE.py:CLASS."
    )


def _read_zip(raw: bytes) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        reader = _Unpickler(io.BytesIO(archive.read(name)))
        root, folder = reader.load(), name.removesuffix(".pkl")
        return root, {key: archive.read(f"{folder}/{key}") for key in reader.dtypes}


def _read_legacy(raw: bytes) -> tuple[Any, dict[str, bytes]]:
    """Five pickles (magic, protocol, system, the object, storage keys), then each storage."""
    file = io.BytesIO(raw)
    magic, _, _ = (_Unpickler(file).load() for _ in range(3))
    if magic != LEGACY_MAGIC:
        raise ValueError("not torch's")
    reader = _Unpickler(file)
    root, storages = reader.load(), {}
    for key in _Unpickler(file).load():
        count = int.from_bytes(file.read(8), "little")
        storages[key] = file.read(count * np.dtype(reader.dtypes[key]).itemsize)
    return root, storages


def _the_network(root: Any, path: Path, wanted: set[tuple[int, ...]]) -> Any:
    """Find the network, which people also save in a dict or list, beside other things."""
    entries: dict[Any, Any] = {}
    if isinstance(root, dict):
        entries = root
    elif isinstance(root, list | tuple):
        entries = dict(enumerate(root))
    inner = {key: item for key, item in entries.items() if _shapes(item)}
    fitting = {key: item for key, item in inner.items() if _shapes(item) == wanted}
    if len(fitting) > 1:
        names = ", ".join(repr(key)[:30] for key in list(fitting)[:5])
        raise InputError(f"{path} holds several networks: {names}. Save the one to play by itself.")
    return next(iter((fitting or inner).values()), root)


def _shapes(item: Any) -> set[tuple[int, ...]]:
    return {tuple(tensor.shape) for tensor in _tensors(item, buffers=False).values()}


def _modules(root: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each module's place, class name and fields. A bare state_dict counts as one module."""
    if isinstance(root, dict):
        yield "", "", {"_parameters": root}
        return
    state = getattr(root, "state", None)
    if not isinstance(state, dict) or "_modules" not in state:
        return
    waiting = [("", root)]
    for _ in range(1000):  # a pickle can hold cycles
        if not waiting:
            return
        place, module = waiting.pop(0)
        yield place, module.name, module.state
        waiting += [(f"{place}{name}.", m) for name, m in module.state["_modules"].items() if m]
    raise ValueError("too many modules")


def _tensors(root: Any, buffers: bool = True) -> dict[str, _Tensor]:
    """A saved module's tensors, under the names that its `state_dict` would give them."""
    tensors: dict[str, _Tensor] = {}
    for place, _, fields in _modules(root):
        own = fields["_parameters"] | (fields.get("_buffers", {}) if buffers else {})
        tensors |= {f"{place}{name}": one for name, one in own.items() if isinstance(one, _Tensor)}
    return tensors


def _oddity(kind: str, fields: dict[str, Any]) -> str | None:
    """How a layer differs from the course's, other than in its weights' shapes."""
    if kind not in _LAYER_KINDS:
        return f"a {kind[:40]} layer"
    if kind != "Conv2d":
        return None
    stride = 2 if fields["in_channels"] == 2 else 4
    expected = {"stride": (stride, stride), "padding": (0, 0), "dilation": (1, 1)}
    wrong = [name for name, value in expected.items() if tuple(fields[name]) != value]
    return f"a convolution with {wrong[0]} {fields[wrong[0]]}" if wrong else None


def _values(tensor: _Tensor, storages: dict[str, bytes]) -> np.ndarray:
    stored = np.frombuffer(storages[tensor.storage.key], tensor.storage.dtype)
    places = tensor.offset + np.tensordot(tensor.strides, np.indices(tensor.shape), 1)
    return stored[places.ravel().astype(int)].astype(np.float32)
