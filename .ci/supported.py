"""Says, before anything is installed, whether the pinned torch exists for this Python and system.

It must run on old Pythons too.
"""

import platform
import sys


def obstacle(python, system, machine, macos):
    if not (3, 11) <= python <= (3, 14):
        found = ".".join(map(str, python))
        return "it needs Python 3.11 to 3.14, not " + found + ". Try: make PYTHON=python3.12"
    if system == "Darwin" and machine != "arm64":
        return "torch is no longer built for Intel Macs, or for an Intel Python on other Macs."
    if system == "Darwin" and int(macos.split(".")[0]) < 14:
        return "the pinned torch needs macOS 14. For an older torch, use: pip install ."
    return None


if __name__ == "__main__":
    macos = platform.mac_ver()[0]
    reason = obstacle(sys.version_info[:2], platform.system(), platform.machine(), macos)
    if reason is not None:
        sys.exit("pong_pg cannot be installed here: " + reason)
