"""Writes frames as an MP4 or a GIF, using ffmpeg, or the last of them as a PNG."""

import math
import subprocess
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np
from PIL import Image

from pong_pg.support.errors import InputError, first_line
from pong_pg.support.files import replacing
from pong_pg.support.heartbeat import beat

# Frames are dropped to stay within these rates. A GIF counts time in hundredths of a second, and
# at 20 frames a second, each frame lasts exactly five of them.
MAX_FPS = {".mp4": 34, ".gif": 20}
# A GIF has a small palette. ffmpeg chooses it from the first four seconds only, because every
# frame waits in memory until the palette is ready.
_GIF_FILTER = "split[a][b];[a]trim=end=4,palettegen=96[p];[b][p]paletteuse=dither=none"
# The kind of MP4 that plays everywhere (H.264 in yuv420p) needs an even width and height.
_MP4_FILTER = "pad=ceil(iw/2)*2:ceil(ih/2)*2"


def check_video_path(path: Path) -> None:
    """Refuses a video that could not be written, before any time is spent on playing it."""
    if path.suffix.lower() not in (*MAX_FPS, ".png"):
        raise InputError(f"cannot record to {path}. Use a name that ends in .mp4, .gif or .png.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot record to {path}. Name a file in a folder that exists.")
    try:
        imageio_ffmpeg.get_ffmpeg_version()
    except (RuntimeError, OSError, subprocess.SubprocessError) as error:
        raise InputError(
            f"ffmpeg, which writes videos, does not run. {first_line(error)}"
        ) from None


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float, zoom: int = 1) -> None:
    """Writes RGB frames, of which `fps` make a second, enlarged `zoom` times."""
    suffix = path.suffix.lower()
    if suffix == ".png":
        (last,) = deque(frames, maxlen=1)
        with replacing(path) as partial:
            Image.fromarray(last.repeat(zoom, axis=0).repeat(zoom, axis=1)).save(partial, "png")
        return
    keep_one_in = math.ceil(fps / MAX_FPS[suffix])
    enlarge = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor"
    options: dict[str, Any] = dict(quality=None, macro_block_size=1, ffmpeg_log_level="error")
    if suffix == ".gif":
        flags = f"-vf {enlarge},{_GIF_FILTER} -f gif"
        options.update(codec="gif", pixelformat="pal8", output_params=flags.split())
    else:
        flags = f"-vf {enlarge},{_MP4_FILTER} -preset ultrafast -crf 18 -movflags +faststart"
        options.update(codec="libx264", pixelformat="yuv420p", output_params=flags.split())
    # imageio only uses ffmpeg for a name that ends in .mp4, so the temporary file's name does.
    with replacing(path, ending=".mp4") as partial:
        with imageio.get_writer(partial.resolve(), fps=fps / keep_one_in, **options) as video:
            for frame in islice(frames, 0, None, keep_one_in):
                video.append_data(frame)
                beat()
        # The writer says nothing if ffmpeg failed, but opening the result then raises an error.
        imageio.get_reader(partial.resolve()).close()
