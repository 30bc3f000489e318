"""The script's set-up of `logging`: its levels, and its handlers for files and standard streams."""

from __future__ import annotations

import fcntl
import logging
import os
import sys
from typing import Any

_STYLES = {logging.PercentStyle: "%", logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}


def _loggers() -> dict[str, logging.Logger]:
    found = logging.root.manager.loggerDict.copy().items()
    return {"": logging.root} | {n: each for n, each in found if isinstance(each, logging.Logger)}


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
    formatter = handler.formatter or logging.Formatter()
    style = _STYLES.get(type(formatter._style), "%")
    return place, handler.level, (formatter._fmt, formatter.datefmt, style)


def _make(place: Any, level: int, form: tuple[Any, ...]) -> logging.Handler:
    handler: logging.Handler
    if isinstance(place, str):
        handler = logging.StreamHandler(getattr(sys, place))
    else:
        try:
            handler = logging.FileHandler(place[0], encoding=place[1])
        except OSError:  # The node lacks its folder.
            handler = logging.StreamHandler()
    handler.setLevel(level)
    handler.setFormatter(logging.Formatter(*form))
    return handler


def _state_of(logger: logging.Logger) -> tuple[Any, ...]:
    handlers = list(filter(None, map(_describe, logger.handlers)))
    return logger.level, logger.propagate, logger.disabled, handlers


_DEFAULT: tuple[Any, ...] = logging.NOTSET, True, False, []


def get_set_up() -> tuple[int, dict[str, tuple[Any, ...]]]:
    states = {name: _state_of(logger) for name, logger in _loggers().items()}
    return logging.root.manager.disable, {n: s for n, s in states.items() if s != _DEFAULT}


def put_set_up(set_up: tuple[int, dict[str, tuple[Any, ...]]]) -> None:
    disabled_up_to, states = set_up
    logging.disable(disabled_up_to)
    for name in states.keys() | _loggers().keys():
        logger, state = logging.getLogger(name), states.get(name, _DEFAULT)
        if _state_of(logger) != state:
            level, logger.propagate, logger.disabled, handlers = state
            logger.setLevel(level)
            for handler in list(filter(_describe, logger.handlers)):
                logger.removeHandler(handler)
                handler.close()
            logger.handlers += [_make(*each) for each in handlers]
