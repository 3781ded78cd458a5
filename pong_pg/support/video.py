"""Writes frames to an MP4 or a GIF that plays at the game's real speed."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from pong_pg.support.errors import InputError
from pong_pg.support.files import replacing

# A GIF counts time in hundredths of a second, which 20 frames a second divide exactly.
MAX_FPS = {".mp4": 34, ".gif": 20}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in MAX_FPS:
        raise InputError(f"cannot record to {path}. Use a name that ends in .mp4 or .gif.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot record to {path}. Name a file in a folder that exists.")


@contextlib.contextmanager
def video_writer(path: Path, fps: float, zoom: int) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that takes RGB frames, `fps` to the second. Each pixel becomes `zoom` squared."""
    keep_one_in = int(np.ceil(fps / MAX_FPS[path.suffix.lower()]))
    encoders: list[subprocess.Popen[bytes]] = []
    count = 0

    def write(frame: np.ndarray) -> None:
        nonlocal count
        if not encoders:
            encoders.append(_start_ffmpeg(partial, frame.shape, fps / keep_one_in, zoom))
        if count % keep_one_in == 0:
            assert encoders[0].stdin is not None
            with contextlib.suppress(OSError):  # ffmpeg's own words come with its exit status
                encoders[0].stdin.write(frame.tobytes())
        count += 1

    with replacing(path) as partial:
        try:
            yield write
        finally:
            complaints = [encoder.communicate()[1] for encoder in encoders]
        if encoders[0].returncode:
            raise OSError(complaints[0].decode(errors="replace") or "ffmpeg failed")


def _start_ffmpeg(
    path: Path, shape: tuple[int, ...], fps: float, zoom: int
) -> "subprocess.Popen[bytes]":
    scale = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor"
    if path.suffix.lower() == ".gif":
        palette = "split[a][b];[a]palettegen=32[p];[b][p]paletteuse=dither=none"
        encoding = ["-vf", f"{palette},{scale}"]
    else:  # H.264 in yuv420p plays everywhere, and needs even sizes
        encoding = ["-vf", f"{scale},pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]
        encoding += ["-c:v", "libx264", "-preset", "ultrafast", "-crf", "18"]
        encoding += ["-movflags", "+faststart"]
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{shape[1]}x{shape[0]}", "-r", f"{fps}"]
    return subprocess.Popen(
        [get_ffmpeg_exe(), "-y", "-v", "error", *source, "-i", "-", *encoding, f"file:{path}"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
