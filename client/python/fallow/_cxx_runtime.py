"""Loads an environment's own libstdc++ before `_native` loads an older one, which would then serve
all of the process. The SciPy and PyArrow of conda need their own.
"""

from __future__ import annotations

import os
import sys

_NAME = "libstdc++.so.6"


def _version_in(folder: str) -> int:
    """It is 0 if there is none. The name leads to a file such as libstdc++.so.6.0.30."""
    name = os.path.basename(os.path.realpath(os.path.join(folder, _NAME)))
    number = name.removeprefix(f"{_NAME}.0.")
    return int(number) if number.isdigit() else 0


def _load_if_newer(folder: str) -> None:
    system = "/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu"
    others = *system, *os.environ.get("LD_LIBRARY_PATH", "").split(":")
    if (own := _version_in(folder)) and own > max(map(_version_in, others)):
        import ctypes

        ctypes.CDLL(os.path.join(folder, _NAME))


_load_if_newer(os.path.join(sys.base_prefix, "lib"))
