"""Keeps `numpy.nan` and `math.nan` the objects that they are, where pickle would copy them.

A NaN equals nothing, so `in`, dicts, sets and `is` all go by its identity.
"""

from __future__ import annotations

import importlib
import io
import math
import pickle
import struct
import sys
from typing import Any, Callable

_PICKLED = pickle.BINFLOAT + struct.pack(">d", math.nan)
_SIGN = _PICKLED[:3]  # It is quicker to look for than the whole.
MARK = pickle.NONE + pickle.BINPERSID + pickle.POP
"""Begins a pickle that names them, and stops a plain unpickler before it has made anything."""


def may_be_in(data: bytes) -> bool:
    return _SIGN in data and _PICKLED in data


def namer() -> Callable[[object], str | None]:
    """A pickler's `persistent_id`. That slows it, so it is only for a second try."""
    names = {id(getattr(sys.modules.get("numpy"), "nan", math.nan)): "numpy", id(math.nan): "math"}
    return lambda value: names.get(id(value))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        self.persistent_id = namer()  # type: ignore[assignment]
        super().__init__(file, 5)


class Unpickler(pickle.Unpickler):
    def persistent_load(self, module: Any) -> Any:
        return module and importlib.import_module(module).nan


def dumps(value: object) -> bytes:
    """For what needs no cloudpickle."""
    data = pickle.dumps(value, 5)
    if not may_be_in(data):
        return data
    _Pickler(file := io.BytesIO()).dump(value)
    return MARK + file.getvalue()


def loads(data: Any, buffers: Any = None) -> Any:
    try:
        return pickle.loads(data, buffers=buffers)
    except pickle.UnpicklingError:
        if bytes(memoryview(data)[: len(MARK)]) != MARK:
            raise
    return Unpickler(io.BytesIO(data), buffers=buffers).load()
