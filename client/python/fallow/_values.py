"""Copies of the script's values. Each is made once, and again only when the value has changed."""

from __future__ import annotations

import hashlib
import itertools
import os
import pickle
import sys
import weakref
from typing import Any, Callable, Iterable

from . import _native
from ._inspector import Inspector
from ._modules import installed_versions, is_own, own_sources
from ._pickler import PROTOCOL, Pickler
from ._reach import Reach, is_importable, is_made_by_import

# From here on, lending the bytes to calls costs less than a copy in each.
LARGE = 32768
# From here on, they are worth an object.
SHARED = 1 << 20

# A worker may also get plans and parts from tasks on other workers.
serials = itertools.count(1 + (int.from_bytes(os.urandom(8), "little") >> 1))


class Blob:
    """A copy of some bytes, where workers can reach it."""

    def __init__(self, data: Any, store: Store) -> None:
        self.memory: Any
        self.name: tuple[int, ...] = ()
        """Of the object that it is, if it is large enough to go only once to each node."""
        if len(data) >= SHARED and store.graph:
            graph = store.graph()
            self.ref = graph.put([data], None)
            self.name, self.memory = graph.name_of(self.ref._id), graph.get(self.ref._id, None)
        else:
            self.memory = store.allocate(len(data))
            memoryview(self.memory)[:] = data


class Value:
    """One object, and what it was when it was captured. Raises if it cannot be pickled."""

    def __init__(self, value: object, store: Store) -> None:
        self.serial = next(serials)
        self.value = value
        self._blobs: list[Blob] = []

        def copy_of(buffer: Any) -> object:
            raw = pickle.PickleBuffer(buffer).raw()
            if len(raw) < LARGE:
                return bytes(raw)
            self._blobs.append(store.blob_of(raw))
            return self._blobs[-1].memory

        inspector = Inspector()
        self.snapshot = _native.Snapshot(value, inspector.reader_for, copy_of, ())
        self.reach = Reach(inspector.pickler.whole_reach())
        self.generators = list(inspector.pickler.generators)
        self.objects = {id(each): each for each in self.snapshot.objects() + self.generators}
        # Views with one root go together, as values with an object in common do.
        self.ties = self.objects.keys() | set(map(id, inspector.roots))
        self.has_cache = inspector.has_cache
        # Unpickling it may then run methods, which must be there by then.
        self.has_own_instances = not self.reach.classes.isdisjoint(inspector.instance_types)
        self.classes_by_name = list(filter(is_made_by_import, self.reach.classes))
        self._modules = {name: sys.modules[name] for name in filter(is_own, self.reach.modules)}
        self.has_changed = False

    def is_current(self) -> bool:
        self.has_changed = self.has_changed or not self.matches(self.value)
        return not self.has_changed

    def matches(self, value: object) -> bool:
        # After a reload or a new import, a class's or a module's name stands for another.
        return (
            self.snapshot.matches(value)
            and (not self.classes_by_name or all(map(is_importable, self.classes_by_name)))
            and self._modules.items() <= sys.modules.items()
        )


class Part:
    """Values that hold objects in common, and so are pickled together."""

    def __init__(self, values: list[Value], store: Store) -> None:
        self.serial = next(serials)
        self.values = values
        self.buffers: list[Blob] = []
        objects = {key: each for value in values for key, each in value.objects.items()}
        self.places = dict(zip(objects, itertools.count()))

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if len(buffer.raw()) >= LARGE:
                self.buffers.append(store.blob_of(buffer.raw()))
            return len(buffer.raw()) < LARGE

        roots, pickler = [value.value for value in values], Pickler(is_in_band, self.buffers.clear)
        data = pickler.dumps((roots, list(objects.values())))
        self.data: Blob | bytes = Blob(data, store) if len(data) >= LARGE else data


class Store:
    """Finds the copies that there are. Each goes with the last capture or call that has it."""

    def __init__(self) -> None:
        self.allocate: Callable[[int], Any] = bytearray
        self.graph: Callable[[], _native.Graph] | None = None
        self._values: weakref.WeakValueDictionary[int, Value] = weakref.WeakValueDictionary()
        self._parts: weakref.WeakValueDictionary[object, Part] = weakref.WeakValueDictionary()
        self._blobs: weakref.WeakValueDictionary[object, Blob] = weakref.WeakValueDictionary()

    def value_of(self, value: object) -> Value:
        known = self._values.get(id(value))
        if known is None or not known.is_current():
            known = self._values[id(value)] = Value(value, self)
        return known

    def parts_of(self, values: Iterable[Value]) -> list[Part]:
        parts = []
        for group in _group(values):
            key = tuple(value.serial for value in group)
            parts.append(self._parts.get(key) or Part(group, self))
            self._parts[key] = parts[-1]
        return parts

    def blob_of(self, raw: memoryview) -> Blob:
        """An array that has not changed keeps its copy, even if what holds it has changed."""
        key = _native.address_of(raw), len(raw)
        blob = self._blobs.get(key)
        if blob is None or not _native.have_same_bytes(raw, blob.memory):
            blob = self._blobs[key] = Blob(raw, self)
        return blob

    def modules(self) -> tuple[bytes, Blob]:
        """The sources of the user's modules and the versions of the others, with their digest."""
        data = pickle.dumps((own_sources(), installed_versions()), PROTOCOL)
        digest = hashlib.sha256(data).digest()
        blob = self._blobs[digest] = self._blobs.get(digest) or Blob(data, self)
        return digest, blob


def _group(values: Iterable[Value]) -> list[list[Value]]:
    groups: dict[int, list[Value]] = {}
    group_of_object: dict[int, int] = {}
    for value in values:
        joined = {group_of_object[key] for key in group_of_object.keys() & value.ties}
        groups[value.serial] = [other for key in joined for other in groups.pop(key)] + [value]
        for member in groups[value.serial]:
            group_of_object.update(dict.fromkeys(member.ties, value.serial))
    return [sorted(group, key=lambda value: value.serial) for group in groups.values()]
