"""fallow.Actor: an object that lives on one worker."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable, NoReturn

if TYPE_CHECKING:
    from ._refs import Ref
    from ._tasks import TaskSubmitter


class _Method(functools.partial):  # type: ignore[type-arg]
    def __reduce__(self) -> NoReturn:
        raise TypeError("an actor's method cannot be sent. Call it, which gives a Ref")


class Actor:
    """Each of its methods gives a Ref. Calls run one at a time, in the order of their making.

    The object is freed once this handle has gone and its calls have ended.
    """

    __module__ = "fallow"

    _submitter: TaskSubmitter
    _ref: Ref
    _kind: Callable[..., object]

    def __init__(self, submitter: TaskSubmitter, ref: Ref, kind: Callable[..., object]) -> None:
        vars(self).update(_submitter=submitter, _ref=ref, _kind=kind)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{name!r} cannot be set on {self!r}. Add a method that sets it")

    def __getattr__(self, name: str) -> Callable[..., Ref]:
        is_class = isinstance(self._kind, type) and not hasattr(self._kind, "__getattr__")
        if name.startswith("__") or is_class and not callable(getattr(self._kind, name, None)):
            raise AttributeError(
                f"{self!r} has no method {name!r}. For an attribute, add a method that returns it"
            )
        method = vars(self)[name] = self._method(name)
        return method

    def __call__(self, /, *args: Any, **kwargs: Any) -> Ref:
        return self._method("__call__")(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<fallow.Actor {getattr(self._kind, '__qualname__', self._kind)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an actor can reach a task only among its arguments")

    def _method(self, name: str) -> Callable[..., Ref]:
        # It must not hold the handle, which would then go only with a garbage collection.
        return _Method(self._submitter._call_method, self._ref, self._kind, name)
