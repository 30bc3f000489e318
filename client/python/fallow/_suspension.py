"""On a worker: what a task has changed, kept from the tasks that run while it waits."""

from __future__ import annotations

import locale
import os
import sys
import time
import warnings
from typing import Any, Callable

from ._script import Script
from ._streams import SHARED, has_shared_generator, restore, save, shared_generator
from ._streams import Streams, swap_streams
from ._surroundings import apply_settings


def save_generators() -> list[tuple[Any, object]]:
    """Of `random` and `numpy.random`."""
    generators = map(shared_generator, filter(has_shared_generator, SHARED))
    return [(generator, save(generator)) for generator in generators]


def restore_generators(saved: list[tuple[Any, object]]) -> None:
    for generator, state in saved:
        restore(generator, state)


def set_aside(script: Script, settings: dict[int, object]) -> Callable[[], None]:
    """Gives the function that brings it all back. Only its own thread can read its settings."""
    take_back_script = script.set_aside()
    generators, streams = save_generators(), swap_streams(Streams())
    directory, environment = os.getcwd(), dict(os.environb)
    language = locale.setlocale(locale.LC_ALL)
    os.umask(umask := os.umask(0o077))
    filters, path, stdout, stderr = list(warnings.filters), list(sys.path), sys.stdout, sys.stderr
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # It may be redirecting them.

    def take_back() -> None:
        take_back_script()
        restore_generators(generators)
        swap_streams(streams)
        apply_settings(settings)
        os.chdir(directory)
        os.umask(umask)
        locale.setlocale(locale.LC_ALL, language)
        if environment != dict(os.environb):
            os.environb.clear()
            os.environb.update(environment)
            time.tzset()
        warnings.resetwarnings()
        warnings.filters[:] = filters  # type: ignore[index]
        sys.path[:], sys.stdout, sys.stderr = path, stdout, stderr

    return take_back
