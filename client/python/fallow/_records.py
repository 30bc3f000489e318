"""Takes a task's log records and warnings to the caller, whose own handlers then get them."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import sys
import threading
import warnings
from typing import Any, Iterator, NamedTuple

from . import _nans, _relay
from ._errors import RemoteTraceback
from ._pickler import PROTOCOL, dump_on_worker
from ._reach import SCALARS

_SENT = "_fallow_was_sent"
_FORMATTER = logging.Formatter()


class _Packed(NamedTuple):
    """A value that either end may be unable to pickle, with what then stands for it."""

    data: bytes
    substitute: Any

    @classmethod
    def of(cls, value: object, substitute: object) -> _Packed:
        try:
            return cls(dump_on_worker(value), substitute)
        except Exception:
            return cls(b"", substitute)

    def unpack(self) -> Any:
        try:
            return _nans.loads(self.data)
        except Exception:
            return self.substitute


def _send(*message: object) -> None:
    if _relay.sender is not None:
        _relay.sender.send(pickle.dumps(message, PROTOCOL))


def _text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return object.__repr__(value)


# Log records.


def place_of(handler: logging.Handler) -> str | None:
    """The file or standard stream that it writes."""
    if isinstance(handler, logging.FileHandler):
        return handler.baseFilename
    stream = getattr(handler, "stream", False)
    return "<stdout>" if stream is sys.stdout else "<stderr>" if stream is sys.stderr else None


class Forwarder(logging.Handler):
    """On a worker, stands for one of the caller's handlers."""

    def __init__(self, level: int, place: str | None = None, logger: str = "") -> None:
        super().__init__(level)
        self.place = place
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        if self.place is not None:
            self._remove_twins()
        # The caller gives it to all of its handlers.
        if _SENT in vars(record):
            return
        try:
            _send(_handle_record, _fields_of(record))
        except Exception:
            self.handleError(record)
        vars(record)[_SENT] = True

    def _remove_twins(self) -> None:
        """A module that a task imports adds the handler that it has added at the caller."""
        logger = logging.getLogger(self._logger)
        for handler in list(logger.handlers):
            if place_of(handler) == self.place:
                logger.removeHandler(handler)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Keeps this thread's records from all handlers. Unlike `logging.disable`, no level changes."""
    thread, call_handlers = threading.get_ident(), logging.Logger.callHandlers

    def unless_ours(logger: logging.Logger, record: logging.LogRecord) -> None:
        if threading.get_ident() != thread:
            call_handlers(logger, record)

    setattr(logging.Logger, "callHandlers", unless_ours)
    try:
        yield
    finally:
        thread = 0  # A package may have wrapped it meanwhile, and so keeps it.
        if logging.Logger.callHandlers is unless_ours:
            setattr(logging.Logger, "callHandlers", call_handlers)


def _fields_of(record: logging.LogRecord) -> dict[str, object]:
    fields: dict[str, object] = {"fallow_node": os.uname().nodename, **vars(record)}
    message, args = record.getMessage(), record.args
    is_plain = type(args) is tuple and SCALARS.issuperset(map(type, args))
    if args and not (is_plain and type(record.msg) is str):
        fields.update(msg=message, args=())
    if record.exc_info and record.exc_info[1] is not None:
        fields["exc_text"] = record.exc_text or _FORMATTER.formatException(record.exc_info)
        fields["exc_info"] = _Packed.of(record.exc_info[1], None)
    else:
        fields["exc_info"] = None
    return {
        name: value
        if type(value) in SCALARS or name in ("args", "exc_info") and value is not None
        else _Packed.of(value, _text_of(value))
        for name, value in fields.items()
    }


def _handle_record(fields: dict[str, Any]) -> None:
    fields = {n: v.unpack() if type(v) is _Packed else v for n, v in fields.items()}
    if (error := fields["exc_info"]) is not None:
        error.__cause__ = RemoteTraceback(fields["exc_text"])
        fields["exc_info"] = type(error), error, None
    # Not through the record factory, which would put the caller's context in the worker's place.
    record = logging.LogRecord(fields["name"], fields["levelno"], "", 0, "", (), None)
    vars(record).update(fields)
    # The worker has applied the logger's level and filters.
    logging.getLogger(record.name).callHandlers(record)


# Warnings. The worker's filters let one through, and then the caller's present ones decide.


class FilterState(NamedTuple):
    """What a worker must know of the caller's filters, so as not to drop a warning as a repeat."""

    version: int
    always: frozenset[str]
    """The names of the categories that are shown each time."""


_filters_seen: tuple[object, list[Any]] = None, []
_filter_state = FilterState(0, frozenset())
_inherited_filters: list[Any] = []
_registries: dict[str, dict[Any, Any]] = {}


def get_filter_state() -> FilterState:
    global _filters_seen, _filter_state
    now = warnings.filters
    if _relay.sender is None and (now is not _filters_seen[0] or now != _filters_seen[1]):
        _filters_seen = now, list(now)
        always = frozenset(each[2].__name__ for each in now if each[0] in ("always", "all"))
        _filter_state = FilterState(_filter_state.version + 1, always)
    return _filter_state


def put_filter_state(state: FilterState) -> None:
    global _filter_state
    _filter_state = state
    _forget_shown_warnings()


def _forget_shown_warnings() -> None:
    vars(warnings)["_filters_mutated"]()


def _module_with(filename: str) -> str | None:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_filename != filename:
        frame = frame.f_back
    name = frame and frame.f_globals.get("__name__")
    return name if isinstance(name, str) else None


def _forward_warning(
    message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
) -> None:
    if file is not None:
        file.write(warnings.formatwarning(message, category, filename, lineno, line))
        return
    standard = next((c for c in category.__mro__ if c.__module__ == "builtins"), Warning)
    warning = _Packed.of(message, standard(_text_of(message)))
    is_tasks_choice = any(
        each[0] != "ignore" and each not in _inherited_filters and issubclass(category, each[2])
        for each in warnings.filters
    )
    _send(_show_warning, warning, filename, lineno, _module_with(filename), is_tasks_choice)
    if any(base.__name__ in _filter_state.always for base in category.__mro__):
        _forget_shown_warnings()


def _show_warning(
    packed: _Packed, filename: str, lineno: int, module: str | None, is_tasks_choice: bool
) -> None:
    warning = packed.unpack()
    if not isinstance(warning, Warning):
        warning = packed.substitute
    if not is_tasks_choice:
        module = module or filename.removesuffix(".py")
        registry = _registries.setdefault(module, {})
        try:
            return warnings.warn_explicit(
                warning, type(warning), filename, lineno, module, registry
            )
        except Warning:
            pass  # A filter makes it an error, and it is too late to raise that in the task.
    warnings.showwarning(warning, type(warning), filename, lineno)


def start_forwarding(callers_mark: bytes) -> None:
    """On a worker, once it has the caller's filters."""
    _relay.sender = _relay.make_sender(callers_mark)
    _inherited_filters[:] = warnings.filters
    vars(logging)["lastResort"] = Forwarder(logging.WARNING)
    warnings.showwarning = _forward_warning


class Printer(_relay.Sender):
    """For a worker whose caller is not there to take them."""

    _FORMATTER = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def send(self, message: bytes) -> None:
        function, first, *rest = pickle.loads(message)
        if function is _handle_record:
            text = self._FORMATTER.format(logging.makeLogRecord(first | {"exc_info": None})) + "\n"
        else:
            warning = first.unpack()
            text = warnings.formatwarning(warning, type(warning), *rest[:2])
        os.write(2, text.encode(errors="backslashreplace"))


def deliver(message: bytes) -> None:
    """At the caller."""
    function, *arguments = pickle.loads(message)
    function(*arguments)
