"""Digests of what objects hold, which are the same in any process that has the same values."""

from __future__ import annotations

import contextlib
import copyreg
import enum
import functools
import io
import marshal
import numbers
import os
import sys
import types
import zlib
from typing import Any, Container, Iterable

from ._pickler import PROTOCOL
from ._reach import SCALARS
from ._sharing import numpys, root_of
from ._streams import is_generator, save

_NAMED = type, types.ModuleType, types.CodeType, enum.Enum
# Their objects stand for resources, and differ between tries although no result does.
_MACHINERY = frozenset(
    "fallow threading concurrent multiprocessing logging tempfile tqdm sqlite3 socket".split()
)
_WITHOUT_IDENTITIES = 2  # The version of marshal's format.
_PIECE = 1 << 20


def is_constant(value: object) -> bool:
    """Whether it is a number, a string or a path."""
    kinds = numbers.Number, str, bytes, os.PathLike, range, numpys("bool_"), numpys("dtype")
    return value is None or isinstance(value, kinds)


def members_of(value: object) -> dict[str, Any]:
    """Its attributes, with those in slots."""
    slots = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    in_slots = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **in_slots}


def _closure_of(function: types.FunctionType, ignored: Container[str]) -> list[object]:
    values = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It is not yet set.
            values += [] if name in ignored else [cell.cell_contents]
    return values


def _reduced(value: Any) -> list[object]:
    """What cannot be pickled is known by its type and its attributes."""
    try:
        parts = value.__reduce_ex__(PROTOCOL)
        if isinstance(parts, str):
            return [parts]
        return [*parts[1:3], *(items and list(items) for items in parts[3:5])]
    except Exception:
        return [members_of(value)]


def _bytes_compressed_by(file: Any) -> list[object]:
    """The size of a compressed file does not show the rows that its compressor holds."""
    if type(file.buffer).__module__ not in ("gzip", "bz2", "lzma") or not file.writable():
        return []
    file.flush()
    return [file.buffer.tell()]


class Fingerprint:
    """Of one value. It does not look into the objects with the ids in `fixed`, nor at the variables
    of closures that are named in `ignored`."""

    def __init__(
        self, value: object, fixed: Container[int] = (), ignored: Container[str] = ()
    ) -> None:
        self.objects: dict[int, object] = {}
        """Those in it that can change, by their ids."""
        self._ignored, self._sum = ignored, 0
        self._arrays: list[Any] = []
        self._order: dict[int, int] = {}
        queue = [value]
        for each in queue:
            if type(each) in SCALARS:
                self._add(each)
            elif id(each) not in fixed:
                try:
                    queue += self._visit(each)
                except Exception:  # Such as a proxy whose object is gone.
                    self._add(None)

    @functools.cached_property
    def digest(self) -> int:
        """Only this reads the arrays."""
        total = self._sum
        for array in self._arrays:
            flat = array.ravel() if array.flags.c_contiguous else array.flat
            for start in range(0, array.size, _PIECE):
                total = zlib.crc32(flat[start : start + _PIECE].view("u1"), total)
        return total

    def _add(self, plain: Any) -> None:
        self._sum = zlib.crc32(marshal.dumps(plain, _WITHOUT_IDENTITIES), self._sum)

    def _visit(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if is_constant(value):
            return [repr(value)]
        # The class of a checkpoint's object may be a copy of the task's.
        self._add(kind.__name__)
        if isinstance(value, _NAMED):
            return [getattr(value, "__name__", None) or getattr(value, "_name_", None)]
        if str(kind.__module__).partition(".")[0] in _MACHINERY:
            return ()
        if kind is io.TextIOWrapper:  # Without its mode, which a later try may choose otherwise.
            return _bytes_compressed_by(value)
        if not isinstance(value, (tuple, frozenset)):
            if id(value) in self._order:
                return [self._order[id(value)]]
            self._order[id(value)], self.objects[id(value)] = len(self._order), value
        parts = self._parts_of(value)
        self._add(len(parts))
        if not SCALARS.issuperset(map(type, parts)):
            return parts
        self._add(parts)
        return ()

    def _parts_of(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, types.MappingProxyType):
            return [] if "__builtins__" in value else [list(value), list(value.values())]
        if isinstance(value, (set, frozenset)):  # Their order differs between processes.
            if SCALARS.issuperset(map(type, value)):
                return sorted(map(repr, value))
            return sorted(Fingerprint(each, self._order).digest for each in value)
        if isinstance(value, numpys("ndarray")):
            return self._parts_of_array(value)
        if is_generator(value):
            return [save(value)]
        if isinstance(value, types.FunctionType):
            return _closure_of(value, self._ignored)
        if isinstance(value, types.GeneratorType):
            return [value.gi_frame.f_lasti, value.gi_frame.f_locals] if value.gi_frame else []
        if hasattr(kind, "_internal_names_set") and hasattr(kind, "items"):  # A table of pandas.
            columns = [value] if value.ndim == 1 else [each for _, each in value.items()]
            names = [value.name] if value.ndim == 1 else list(value.columns)
            return [names, value.index.to_numpy(), *(each.to_numpy() for each in columns)]
        if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
            with contextlib.suppress(Exception):  # NumPy lacks some of its types.
                return [value.detach().cpu().numpy()]
        return _reduced(value)

    def _parts_of_array(self, value: Any) -> list[Any]:
        array, root = numpys("asarray")(value), root_of(value)
        self.objects[id(root)] = root
        if array.dtype.hasobject:
            return [array.tolist()]
        # A mapped file is not the task's state, and may be far larger than its memory.
        if array.itemsize and not isinstance(value, numpys("memmap")):
            self._arrays.append(array)
        return [str(array.dtype), *array.shape, getattr(value, "_mask", None)]
