"""Writes frames to an MP4 or a GIF that plays at the game's real speed."""

import math
import subprocess
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np

from pong_pg.support.errors import InputError, first_line
from pong_pg.support.files import replacing
from pong_pg.support.heartbeat import beat

# A GIF counts time in hundredths of a second, which 20 frames a second divide exactly.
MAX_FPS = {".mp4": 34, ".gif": 20}
# The palette is chosen from the first seconds, since frames wait in memory until it is ready.
_GIF = "split[a][b];[a]trim=end=4,palettegen=96[p];[b][p]paletteuse=dither=none"
_MP4 = "pad=ceil(iw/2)*2:ceil(ih/2)*2"  # H.264 in yuv420p plays everywhere, and needs even sizes


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in MAX_FPS:
        raise InputError(f"cannot record to {path}. Use a name that ends in .mp4 or .gif.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot record to {path}. Name a file in a folder that exists.")
    try:
        imageio_ffmpeg.get_ffmpeg_version()
    except (RuntimeError, OSError, subprocess.SubprocessError) as error:
        raise InputError(
            f"ffmpeg, which writes videos, does not run. {first_line(error)}"
        ) from None


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float, zoom: int) -> None:
    """`frames` are RGB, `fps` to the second. Each pixel becomes `zoom` squared."""
    one_in = math.ceil(fps / MAX_FPS[path.suffix.lower()])
    scale = f"scale=iw*{zoom}:ih*{zoom}:flags=neighbor"
    if path.suffix.lower() == ".gif":
        codec, pixels, flags = "gif", "pal8", f"-vf {scale},{_GIF} -f gif"
    else:
        codec, pixels = "libx264", "yuv420p"
        flags = f"-vf {scale},{_MP4} -preset ultrafast -crf 18 -movflags +faststart"
    encoding = {"codec": codec, "pixelformat": pixels, "output_params": flags.split()}
    plain = {"quality": None, "macro_block_size": 1, "ffmpeg_log_level": "error"}
    with replacing(path, ending=".mp4") as partial:  # the ending is how imageio picks ffmpeg
        with imageio.get_writer(partial.resolve(), fps=fps / one_in, **encoding, **plain) as video:  # type: ignore[arg-type]
            for frame in islice(frames, 0, None, one_in):
                video.append_data(frame)
                beat()
        imageio.get_reader(partial.resolve()).close()  # it keeps quiet about ffmpeg's failures
