"""Saves and loads policies and checkpoints: files that hold only tensors and plain values.

`torch.save` writes a zip archive around a pickle, and a pickle can ask for any code to be run. We
load with `weights_only`, which refuses such requests, so a stranger's file is safe to open.
"""

import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pong_pg.support.errors import InputError
from pong_pg.support.files import check_version, reading, write_whole

ZIP_START = b"PK"
# Before it wrote zip archives, torch began each file by pickling this number.
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def save_tensors(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    """Saves `content` as a `kind` of file, such as "policy". NumPy arrays become tensors."""
    buffer = io.BytesIO()
    torch.save({"kind": kind, "format_version": version} | _as_tensors(content), buffer)
    write_whole(path, buffer.getvalue())


def load_tensors(path: Path, kind: str, newest: int, max_bytes: float) -> dict[str, Any]:
    """Loads what `save_tensors` saved, if it is of this `kind` and no later than `newest`."""
    raw = read_checked(path, max_bytes)
    if not raw.startswith(ZIP_START):
        raise damaged(path, kind)
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(io.BytesIO(raw), map_location="cpu", weights_only=True)
    except Exception:  # The checksums were right, so another program made this pickle.
        content = None
    if not isinstance(content, dict) or not isinstance(content.get("kind"), str):
        raise InputError(f"{path} is not a pong_pg {kind}. Name a file that pong_pg saved.")
    if content["kind"] != kind:
        raise InputError(f"{path} is a {content['kind'][:20]}, not a {kind}. Name its run folder.")
    check_version(content.get("format_version"), newest, path)
    if not _fits(content, min(max_bytes, _unpacked_size(raw))):
        raise damaged(path, kind)
    return content


def read_checked(path: Path, max_bytes: float) -> bytes:
    """Returns a file's bytes. A zip archive must pass its checksums, which torch ignores."""
    too_large = InputError(f"{path} holds over {max_bytes / 2**20:,.0f} MB, the limit. Check it.")
    with reading(path):
        if path.stat().st_size > max_bytes:
            raise too_large
        raw = path.read_bytes()
    if not raw.startswith(ZIP_START):
        return raw
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            fits = _unpacked_size(raw) <= max_bytes
            if fits and archive.testzip() is not None:
                raise zipfile.BadZipFile
    except Exception:  # A damaged archive can fail in almost any way.
        raise InputError(f"{path} is damaged or cut short. Copy or make it again.") from None
    if not fits:
        raise too_large
    return raw


def damaged(path: Path, kind: str) -> InputError:
    return InputError(f"{path} is damaged, or is not a pong_pg {kind}. Copy or make it again.")


def require_torch_file(path: Path) -> None:
    """Refuses a file that torch did not save, and shows what it holds. It unpacks nothing."""
    with reading(path), path.open("rb") as file:
        start = file.read(256)
    if LEGACY_MAGIC.to_bytes(10, "little") in start[:32]:
        return
    if start.startswith(ZIP_START):
        try:
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
        except Exception:  # It is damaged, and reading it will say so.
            return
        if any(name.endswith("/data.pkl") for name in names):
            return
        found = f"it is a zip archive of {', '.join(repr(name[:40]) for name in names[:6])}"
    else:
        found = f"it begins {repr(start.strip()[:40])[1:]}" if start else "it is empty"
    raise InputError(
        f"{path} is not a policy that torch saved: {found}. If it was downloaded, get the file "
        "itself and not its web page, and unpack any archive. Agents of other libraries, such as "
        "Stable-Baselines3, cannot be played."
    )


def _unpacked_size(raw: bytes) -> int:
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def _fits(content: Any, room: float) -> bool:
    """Whether the content takes at most `room` bytes.

    A tiny file can describe gigabytes, by repeating one number or one list many times over.
    """
    waiting = [content]
    while waiting and room >= 0:
        item = waiting.pop()
        if isinstance(item, torch.Tensor):
            room -= item.numel() * item.element_size()
        elif isinstance(item, dict | list | tuple | set):
            room -= len(item)
            waiting += item.values() if isinstance(item, dict) else item
    return room >= 0


def _as_tensors(value: Any) -> Any:
    """Replaces NumPy's arrays and numbers, which `weights_only` would refuse to load."""
    if isinstance(value, dict):
        return {key: _as_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_tensors(item) for item in value]
    if isinstance(value, np.ndarray | torch.Tensor):
        # Without the clone, saving a slice would save the whole tensor that it was cut from.
        return torch.as_tensor(value).detach().cpu().clone()
    if isinstance(value, np.generic):
        return value.item()
    return value
