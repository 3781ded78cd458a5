"""Compare the fast engine with ALE for pace, or with another checkout's engine for exactness.

python -m benchmarks.engines
python -m benchmarks.engines OTHER_CHECKOUT [--frames 100000000]

The first steps each FastPong id and ALE's own in turns, through gymnasium.make, on one core. In the
second, which is far quicker than asking ALE, each engine plays the same games, and prints a
checksum of every step's screen, game RAM, reward and end.
"""

import argparse
import subprocess
import sys
import time
import zlib
from itertools import count

import numpy as np

GAMES, STEPS = 256, 4000
AGENT_Y, BALL_Y = 0xB3, 0xB6
GAME_RAM = slice(0x80, 0xF8)  # without the stack, which translated code does not use
ALE_IDS = {
    "FastPong-v5": ("ALE/Pong-v5", {}),
    "FastPongNoFrameskip-v4": ("PongNoFrameskip-v4", {}),
    "FastPongDeterministic-v4": ("PongNoFrameskip-v4", {"frameskip": 4}),
}


def pace(rounds: int = 5, steps: int = 2000) -> None:
    """Processor time for the same random actions, with colour frames and the resets of games."""
    import gymnasium

    for name, (ales, options) in ALE_IDS.items():
        envs = gymnasium.make(f"pong_pg:{name}"), gymnasium.make(f"ale_py:{ales}", **options)
        assert envs[0].unwrapped.engine == "fast"
        for env in envs:
            env.reset(seed=0)
            env.step(0)
        seconds = np.zeros(2)
        for actions in np.random.default_rng(0).integers(6, size=(rounds, steps)):
            for side, env in enumerate(envs):
                start = time.process_time()
                for action in actions:
                    if any(env.step(action)[2:4]):
                        env.reset()
                seconds[side] += time.process_time() - start
        ours, theirs = rounds * steps / seconds
        print(f"{name}: {ours:,.0f} steps a second, ALE {theirs:,.0f}: {ours / theirs:.1f} times")


def play(frames: int) -> None:
    """Only through what the first release had too."""
    import pong_pg

    scramble = np.random.default_rng(0).integers(2**63, size=800, dtype=np.uint64) * 2 + 1
    played = 0
    for seed in count():
        rng, skip, checksum = np.random.default_rng(seed), 3 + seed % 2, 0
        rules = {"sticky": 0.25 * (seed % 3 > 0), "frame_skip": skip, "frame_stack": 1}
        envs = pong_pg.make_vec(GAMES, engine="fast", workers=1, actions="all", **rules)
        envs.reset(seed=seed)
        ram, clumsiness = envs.consoles.states, np.linspace(0, 1, GAMES) ** 2
        for _ in range(STEPS):
            gap = ram[:, AGENT_Y] + rng.integers(-2, 16, GAMES) - ram[:, BALL_Y]
            chase = np.where(abs(gap) < 8, 0, np.where(gap > 0, 2, 3))
            actions = np.where(rng.random(GAMES) < clumsiness, rng.integers(6, size=GAMES), chase)
            screens, rewards, ended, *_ = envs.step(actions)
            seen = screens.reshape(GAMES, -1).view(np.uint64) @ scramble
            for array in (seen, ram[:, GAME_RAM], rewards, ended):
                checksum = zlib.crc32(array.tobytes(), checksum)
        played += GAMES * STEPS * skip
        print(f"{played:,} frames, checksum {checksum:08x}", flush=True)
        if played >= frames:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", nargs="?")
    parser.add_argument("--frames", type=int, default=100_000_000)
    options = parser.parse_args()
    if options.checkout is None:
        return pace()
    code = "import runpy, sys; runpy.run_path(sys.argv[1])['play'](int(sys.argv[2]))"
    command = [sys.executable, "-c", code, __file__, str(options.frames)]
    sides = [
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
        for folder in (".", options.checkout)
    ]
    for ours, theirs in zip(*(side.stdout for side in sides), strict=True):
        if ours != theirs:
            sys.exit(f"They differ: {ours.strip()} against {theirs.strip()}")
        print(f"{ours.strip()}: no difference", flush=True)
    sys.exit(max(side.wait() for side in sides))


if __name__ == "__main__":
    main()
