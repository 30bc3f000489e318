"""Copy on write in pandas. Tables that share memory know of each other, which a pickle forgets.

Without that knowledge, a write to one would show in the other.
"""

from __future__ import annotations

import sys
from typing import Any, Callable


def reducer_for(kind: type) -> Callable[[Any], Any] | None:
    pandas = sys.modules["pandas"]
    if not hasattr(pandas.Index, "_references"):  # It is older than 2.
        return None
    if kind.__name__ == "BlockValuesRefs":
        return lambda _: (kind, ())
    if kind.__name__ in ("BlockManager", "SingleBlockManager"):
        return lambda manager: _reduce(manager, [block.refs for block in manager.blocks])
    if issubclass(kind, pandas.Index):
        return lambda index: _reduce(index, [vars(index).get("_references")])
    return None


def _reduce(holder: Any, references: list[Any]) -> Any:
    # Before 2.1.2, they could not be made empty.
    if not all(hasattr(each, "clear_counter") for each in references):
        return NotImplemented
    make, arguments, state = (*holder.__reduce_ex__(5), None)[:3]
    return make, arguments, (state, references), None, None, _join


def _join(holder: Any, parts: tuple[object, list[Any]]) -> None:
    state, references = parts
    if state is not None:
        holder.__setstate__(state)
    if hasattr(type(holder), "_references"):
        holder._references = references[0]
        references[0].add_index_reference(holder)
        return
    for block, shared in zip(holder.blocks, references):
        block.refs = shared
        shared.add_reference(block)
