"""On a worker: the values that the caller has sent, kept for as long as no task changes them."""

from __future__ import annotations

import collections
import mmap
import os
from typing import Any, Callable, Container, Iterable

from . import _nans, _native
from ._arrays import CopyOnWrite
from ._inspector import WorkerInspector, copy_bytes
from ._plan import Data, PartOrder

Fetch = Callable[[Data], Any]

_MOST_KEPT = 1024
# The last byte of an entry in /proc/self/pagemap, if its page is absent or is still the file's.
_UNWRITTEN = bytes(top for top in range(256) if top & 0x20 or not top & 0xC0)


def _has_written_pages(mapping: mmap.mmap) -> bool:
    first = _native.address_of(mapping) // mmap.PAGESIZE
    count = -(-len(mapping) // mmap.PAGESIZE)
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pages:
            entries = os.pread(pages.fileno(), 8 * count, 8 * first)
    except OSError:  # Some sandboxes hide it.
        return True
    return bool(entries[7::8].translate(None, _UNWRITTEN))


class LoadedPart:
    def __init__(self, order: PartOrder, fetch: Fetch) -> None:
        self.mappings: list[mmap.mmap] = []
        is_lent = any(not isinstance(buffer, bytes) for buffer in order.buffers)
        sources = map(fetch, order.buffers)
        buffers: list[Any] = (
            self._map(sources) if is_lent else [bytearray(each) for each in sources]
        )
        self.values, self.objects = _nans.loads(fetch(order.data), buffers)
        self.is_large = is_lent or not isinstance(order.data, bytes)
        self.names = {name for places in order.variables for _, name in places}
        self.inputs = order.inputs
        self.remember()

    def remember(self, fixed: Iterable[object] = ()) -> None:
        """Takes the values as they are now for unchanged."""
        reader_for = WorkerInspector().reader_for
        self.snapshot = _native.Snapshot(self.values, reader_for, self._copy_of, fixed)

    def renew(self) -> bool:
        """Returns false if it has to be loaded again."""
        for mapping in self.mappings:
            mapping.madvise(mmap.MADV_DONTNEED)  # Drops the pages that a task has written.
        return self.snapshot.matches(self.values)

    def has_written_pages(self) -> bool:
        """Whether a task may have written to a large array since the last `renew`."""
        return any(map(_has_written_pages, self.mappings))

    def _map(self, sources: Iterable[Any]) -> list[Any]:
        """Copy on write, so that large arrays are neither compared nor copied for each task."""
        places: list[mmap.mmap | slice] = []
        with open(_native.make_memfd("fallow-globals"), "wb") as file:
            for source in sources:
                if isinstance(source, mmap.mmap):  # It is the node's copy.
                    self.mappings.append(source)
                    places.append(source)
                else:
                    start = file.seek(-file.tell() % 64, os.SEEK_CUR)
                    places.append(slice(start, start + file.write(source)))
            if len(places) > len(self.mappings):
                file.write(b"\0")  # An empty file cannot be mapped.
                file.flush()
                self.mappings.append(CopyOnWrite(file.fileno()))
        own = memoryview(self.mappings[-1])
        return [own[place] if isinstance(place, slice) else memoryview(place) for place in places]

    def _copy_of(self, buffer: Any) -> bytes | None:
        for mapping in self.mappings:
            if 0 <= _native.address_of(buffer) - _native.address_of(mapping) < len(mapping):
                return None
        return copy_bytes(buffer)


class Parts:
    def __init__(self) -> None:
        self._kept: collections.OrderedDict[object, LoadedPart] = collections.OrderedDict()

    def make_room_for(self, orders: list[PartOrder]) -> None:
        """Drops the large ones that these replace."""
        keys = {order.key for order in orders}
        names = {name for order in orders for places in order.variables for _, name in places}
        for key, part in list(self._kept.items()):
            if part.is_large and key not in keys and not part.names.isdisjoint(names):
                del self._kept[key]
        while len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)

    def drop_caches_of(self, names: set[object]) -> None:
        """A task has changed these variables, and may have cached results that it got from them."""
        for key, part in list(self._kept.items()):
            if not part.inputs.isdisjoint(names):
                del self._kept[key]

    def get(self, order: PartOrder, fetch: Fetch) -> LoadedPart:
        part = self._kept.pop(order.key, None)
        if part is None or not part.renew():
            del part
            part = LoadedPart(order, fetch)
        self._kept[order.key] = part
        return part

    def forget(self, parts: Container[LoadedPart]) -> None:
        """Leaves them to whoever has them: they are not renewed, nor given to another task."""
        for key in [key for key, part in self._kept.items() if part in parts]:
            del self._kept[key]

    def clear(self) -> None:
        self._kept.clear()
