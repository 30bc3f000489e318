"""Functions that have a name, and workers that the user's agent keeps warm."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
from typing import Any, Callable, Iterable

from . import _native, _portable
from ._errors import Error, ErrorCode
from ._options import Seconds, to_seconds
from ._stored import StoredCalls
from ._views import view_of

_native_names: set[str] = set()
# By name, the folder of the version that has last replied, and its classes.
_versions: dict[str, tuple[str, list[type]]] = {}


def deploy(
    name: str,
    fn: Callable[..., object],
    *,
    max_workers: int | None = None,
    keep_warm: Seconds = 60,
    initializer: Callable[..., object] | None = None,
    initargs: Iterable[object] = (),
    timeout: Seconds | None = None,
    retries: int = 0,
    repeatable: bool = True,
    **options: Any,
) -> None:
    """Stores the function, with all that it uses of the script as that is now."""
    policy = timeout, retries, repeatable
    calls = StoredCalls("serve_named", max_workers, initializer, initargs, policy, options)
    _deploy(name, fn, calls, to_seconds(keep_warm), b"")


def _deploy(name: str, fn: object, calls: StoredCalls, keep_warm: float, given: bytes) -> None:
    if not callable(fn):
        raise TypeError(f"{fn!r} is not a function")
    label = calls.write(calls.encoder.task(fn), [()])
    calls.draft.deploy(name, label, calls.setup, keep_warm, given)


def invoke(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A Python function takes any arguments. A native one takes bytes, and gives bytes."""
    may_be_native = len(args) <= 1 and not kwargs
    is_view = any(isinstance(each, (memoryview, _native.Buffer)) for each in args)
    is_native = may_be_native and (is_view or name in _native_names)
    while True:
        if is_native:
            form, reply, folder = _native.invoke(name, "n", view_of((*args, b"")[0], "the input"))
        else:
            form, reply, folder = _native.invoke(name, "p", _portable.dumps((args, kwargs)))
        if form != "o":
            break
        if not may_be_native:
            raise TypeError(f"{name} is a native function, which takes one input of bytes")
        is_native = not is_native
        (_native_names.add if is_native else _native_names.discard)(name)
    if is_native:
        return reply
    if _versions.get(name, ("",))[0] != folder:
        _versions[name] = folder, _portable.adopt_classes(folder)
    return _portable.load_result(reply, folder)


def _load(path: str, function: str) -> object:
    stem = os.path.splitext(os.path.basename(path))[0]
    name = f"_deployed_{stem}" if stem in sys.modules else stem
    spec = importlib.util.spec_from_file_location(name, os.path.abspath(path))
    if spec is None or spec.loader is None or not os.path.isfile(path):
        raise Error(ErrorCode.BAD_CODE, f"cannot load {path!r}: there is no such file")
    sys.argv[:] = [path]
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(found := getattr(module, function, None)):
        own = [
            n
            for n, v in vars(module).items()
            if callable(v) and getattr(v, "__module__", "") == name
        ]
        text = f"{path!r} has no function {function!r}. It has: {', '.join(own)}"
        raise Error(ErrorCode.UNKNOWN_FUNCTION, text)
    return found


def main(name: str, path: str, function: str) -> None:
    """For `fallow deploy`, whose options are on standard input."""
    given = sys.stdin.buffer.read()
    try:
        found = _load(path, function)
        _deploy(name, found, StoredCalls("serve_named", 1, None, (), (None, 0, True), {}), 0, given)
    except Error as error:
        sys.exit(f"fallow: {error}")
    except Exception:
        sys.exit(f"{traceback.format_exc()}fallow: cannot deploy {path!r}")
