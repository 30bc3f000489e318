"""The script's set-up of `logging`. A worker has its levels and filters, and in place of each of
its handlers one that forwards to the caller."""

from __future__ import annotations

import logging
import pickle
import sys
from typing import Any, Callable, NamedTuple

import cloudpickle

from . import _native
from ._modules import is_own
from ._records import Forwarder, place_of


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


def _pickled_filters(logger: logging.Logger) -> bytes:
    # An installed package adds its own filters when it is imported.
    filters = [each for each in logger.filters if not _is_of_a_package(each)]
    # Pickling a copy need not give the same bytes.
    copies, data = getattr(logger, "_fallow_copies", ([], b""))
    return data if filters == copies else bytes(cloudpickle.dumps(filters))


def _put_filters(logger: logging.Logger, data: bytes) -> None:
    filters = pickle.loads(data) if data else []
    logger.filters = [*filter(_is_of_a_package, logger.filters), *filters]
    vars(logger)["_fallow_copies"] = filters, data


# On a worker: the caller's record factory, and its pickle.
_factory_copy: tuple[object, bytes] = None, b""


def _has_own_factory() -> bool:
    factory = logging.getLogRecordFactory()
    return factory is not logging.LogRecord and not _is_of_a_package(factory)


def _pickled_factory() -> bytes:
    factory = logging.getLogRecordFactory()
    if factory is _factory_copy[0]:
        return _factory_copy[1]
    return bytes(cloudpickle.dumps(factory)) if _has_own_factory() else b""


def _put_factory(data: bytes) -> None:
    global _factory_copy
    if data != _pickled_factory():
        logging.setLogRecordFactory(pickle.loads(data) if data else logging.LogRecord)
        _factory_copy = logging.getLogRecordFactory(), data


class _Handler(NamedTuple):
    """It is the very handler in this process, as an initializer's must be, and travels as a
    Forwarder."""

    handler: logging.Handler
    level: int
    logger: str

    def __reduce__(self) -> tuple[Any, ...]:
        handler = self.handler
        place = handler.place if isinstance(handler, Forwarder) else place_of(handler)
        return _arrived, (type(handler) is logging.NullHandler, self.level, place, self.logger)


def _arrived(is_null: bool, level: int, place: str | None, logger: str) -> _Handler:
    handler = logging.NullHandler(level) if is_null else Forwarder(level, place, logger)
    return _Handler(handler, level, logger)


class _LoggerState(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    handlers: tuple[_Handler, ...] = ()
    filters: bytes = b""


def _state_of(name: str, logger: logging.Logger) -> _LoggerState:
    handlers = tuple(_Handler(each, each.level, name) for each in logger.handlers)
    filters = _pickled_filters(logger) if logger.filters else b""
    return _LoggerState(logger.level, logger.propagate, logger.disabled, handlers, filters)


_DEFAULT = _LoggerState()


class _SetUp(NamedTuple):
    disabled_up_to: int
    loggers: dict[str, _LoggerState]
    level_names: dict[int, str] = {}
    factory: bytes = b""
    """Of records, unless it is the usual one or a package's."""
    captures_warnings: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker's warnings go to the caller as warnings, and are captured there."""
        return _SetUp, self[:-1]


# The last one that was read, and what tells that it still holds.
_last: tuple[_SetUp, Callable[[], bool]] = _SetUp(0, {}), bool


def _guard() -> Callable[[], bool]:
    """One that never holds if a filter of the user's may have state of its own."""
    manager = logging.root.manager
    every = [logging.root, *manager.loggerDict.values()]
    loggers = [each for each in every if isinstance(each, logging.Logger)]
    lists = [some for logger in loggers for some in (logger.filters, logger.handlers)]
    if (
        _has_own_factory()
        or any(type(each) is not list for each in lists)
        or not all(_is_of_a_package(each) for logger in loggers for each in logger.filters)
    ):
        return bool
    spaces = map(vars, (manager, *loggers, *(h for logger in loggers for h in logger.handlers)))
    capturing = vars(logging), "_warnings_showwarning", vars(logging)["_warnings_showwarning"]
    factory = vars(logging), "_logRecordFactory", logging.getLogRecordFactory()
    bindings = _native.Bindings([manager.loggerDict, logging._levelToName, *spaces, *lists])
    return _native.guard(-1, [bindings], [], [capturing, factory])


def get_set_up() -> _SetUp:
    global _last
    set_up, holds = _last
    if not holds():
        holds = _guard()
        states = {name: _state_of(name, logger) for name, logger in _loggers().items()}
        changed = {name: state for name, state in states.items() if state != _DEFAULT}
        names = dict(logging._levelToName)
        captures_warnings = vars(logging)["_warnings_showwarning"] is not None
        set_up = _SetUp(
            logging.root.manager.disable, changed, names, _pickled_factory(), captures_warnings
        )
        _last = set_up, holds
    return set_up


def put_set_up(set_up: _SetUp) -> None:
    logging.disable(set_up.disabled_up_to)
    logging.captureWarnings(set_up.captures_warnings)
    for level, name in set_up.level_names.items():
        logging.addLevelName(level, name)
    _put_factory(set_up.factory)
    states = set_up.loggers
    for name in states.keys() | {name for name in _loggers() if not _is_set_up_by_import(name)}:
        logger, state = logging.getLogger(name), states.get(name, _DEFAULT)
        if _state_of(name, logger) != state:
            logger.propagate, logger.disabled = state.propagate, state.disabled
            _put_filters(logger, state.filters)
            logger.setLevel(state.level)
            _put_handlers(logger, state.handlers)


def _put_handlers(logger: logging.Logger, wanted: tuple[_Handler, ...]) -> None:
    before, logger.handlers = logger.handlers, [each.handler for each in wanted]
    for handler in before:
        if handler not in logger.handlers:
            handler.close()
    for handler, level, _ in wanted:
        handler.setLevel(level)
