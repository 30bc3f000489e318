"""The script's set-up of `logging`: its levels, and its handlers for files and standard streams."""

from __future__ import annotations

import fcntl
import importlib
import logging
import os
import pickle
import sys
from typing import Any, Callable

import cloudpickle

from . import _native
from ._modules import is_own

_STYLES = {logging.PercentStyle: "%", logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}


def _is_of_a_package(log_filter: object) -> bool:
    module = getattr(log_filter, "__module__", None)
    return module not in ("logging", "__main__") and not is_own(module)


def _loggers() -> dict[str, logging.Logger]:
    """Those that somebody has set up."""
    return {
        name: each
        for name, each in [("", logging.root), *logging.root.manager.loggerDict.items()]
        if isinstance(each, logging.Logger)
        and (each.level or each.handlers or each.filters or each.disabled or not each.propagate)
    }


def _is_set_up_by_import(name: str) -> bool:
    """Of a package's logger. The caller need not have imported the package."""
    package = name.partition(".")[0]
    is_ours = "_fallow_copies" in vars(logging.getLogger(name))
    return not is_ours and package in sys.modules and package != "__main__" and not is_own(package)


def _pickled(owner: logging.Filterer, formatter: logging.Formatter | None = None) -> bytes:
    """Its filters, and a formatter that has a class of its own."""
    # An installed package adds its own filters when it is imported.
    filters = [each for each in owner.filters if not _is_of_a_package(each)]
    parts = filters, None if type(formatter) is logging.Formatter else formatter
    # Pickling a copy need not give the same bytes.
    copies, data = getattr(owner, "_fallow_copies", (([], None), b""))
    return data if parts == copies else bytes(cloudpickle.dumps(parts))


def _unpickle(owner: logging.Filterer, data: bytes) -> logging.Formatter | None:
    formatter: logging.Formatter | None
    filters, formatter = pickle.loads(data) if data else ([], None)
    owner.filters = [*filter(_is_of_a_package, owner.filters), *filters]
    vars(owner)["_fallow_copies"] = (filters, formatter), data
    return formatter


def _describe(handler: logging.Handler) -> tuple[Any, ...] | None:
    stream = getattr(handler, "stream", None)
    if isinstance(handler, logging.FileHandler):
        place: object = handler.baseFilename, handler.encoding
        # Or the script's next line would overwrite those of its tasks.
        if stream and not stream.closed and "a" not in handler.mode:
            fcntl.fcntl(stream, fcntl.F_SETFL, os.O_APPEND)
    elif stream in (sys.stdout, sys.stderr):
        place = "stdout" if stream is sys.stdout else "stderr"
    else:
        return None
    formatter = handler.formatter
    if formatter is None or type(formatter) is not logging.Formatter:
        formatter = logging.Formatter()
    form = formatter._fmt, formatter.datefmt, _STYLES.get(type(formatter._style), "%")
    return place, handler.level, form, _pickled(handler, handler.formatter)


def _make(place: Any, level: int, form: tuple[Any, ...], own: bytes) -> logging.Handler:
    handler: logging.Handler
    if isinstance(place, str):
        handler = logging.StreamHandler(getattr(sys, place))
    else:
        try:
            # It follows the script's handler when that rotates the file.
            watched = importlib.import_module("logging.handlers").WatchedFileHandler
            handler = watched(place[0], encoding=place[1])
        except OSError:  # The node lacks its folder.
            handler = logging.StreamHandler()
    handler.setLevel(level)
    handler.setFormatter(_unpickle(handler, own) or logging.Formatter(*form))
    return handler


def _state_of(logger: logging.Logger) -> tuple[Any, ...]:
    handlers = list(filter(None, map(_describe, logger.handlers))) if logger.handlers else []
    return (
        logger.level,
        logger.propagate,
        logger.disabled,
        handlers,
        _pickled(logger) if logger.filters else b"",
    )


_DEFAULT: tuple[Any, ...] = logging.NOTSET, True, False, [], b""
_SetUp = tuple[int, bool, dict[str, tuple[Any, ...]]]


# The last one that was read, and what tells that it still holds.
_last: tuple[_SetUp, Callable[[], bool]] = (0, False, {}), bool


def _guard() -> Callable[[], bool]:
    """One that never holds if a filter or formatter of the user's may have state of its own."""
    manager = logging.root.manager
    every = [logging.root, *manager.loggerDict.values()]
    loggers = [each for each in every if isinstance(each, logging.Logger)]
    handlers = [handler for logger in loggers for handler in logger.handlers]
    formatters = [handler.formatter for handler in handlers if handler.formatter is not None]
    filters = [owner.filters for owner in (*loggers, *handlers)]
    lists = [*filters, *(logger.handlers for logger in loggers)]
    if (
        any(type(each) is not list for each in lists)
        or any(type(each) is not logging.Formatter for each in formatters)
        or not all(_is_of_a_package(each) for some in filters for each in some)
    ):
        return bool
    spaces = map(vars, (manager, *loggers, *handlers, *formatters))
    names = [(vars(sys), "stdout"), (vars(sys), "stderr"), (vars(logging), "_warnings_showwarning")]
    bindings = _native.Bindings([manager.loggerDict, *spaces, *lists])
    return _native.guard(-1, [bindings], [], [(space, name, space[name]) for space, name in names])


def get_set_up() -> _SetUp:
    global _last
    set_up, holds = _last
    if not holds():
        holds = _guard()
        states = {name: _state_of(logger) for name, logger in _loggers().items()}
        changed = {name: state for name, state in states.items() if state != _DEFAULT}
        captures_warnings = vars(logging)["_warnings_showwarning"] is not None
        set_up = logging.root.manager.disable, captures_warnings, changed
        _last = set_up, holds
    return set_up


def put_set_up(set_up: _SetUp) -> None:
    disabled_up_to, captures_warnings, states = set_up
    logging.disable(disabled_up_to)
    logging.captureWarnings(captures_warnings)
    for name in states.keys() | {name for name in _loggers() if not _is_set_up_by_import(name)}:
        logger, state = logging.getLogger(name), states.get(name, _DEFAULT)
        if _state_of(logger) != state:
            level, logger.propagate, logger.disabled, handlers, filters = state
            _unpickle(logger, filters)
            logger.setLevel(level)
            for handler in list(filter(_describe, logger.handlers)):
                logger.removeHandler(handler)
                handler.close()
            logger.handlers += [_make(*each) for each in handlers]
