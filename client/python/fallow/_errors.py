from __future__ import annotations

import enum


class ErrorCode(enum.IntEnum):
    """Why something failed. The values are those of <fallow/error.hpp>, and never change."""

    INVALID_ARGUMENT = 1
    BAD_CONFIG = 2
    UNREACHABLE = 3
    UNAUTHENTICATED = 4
    VERSION_MISMATCH = 5
    NEVER_FITS = 6
    NO_CAPACITY = 7
    BAD_CODE = 8
    INIT_FAILED = 9
    UNKNOWN_FUNCTION = 10
    FUNCTION_FAILED = 11
    FUNCTION_THREW = 12
    REPLY_TOO_LARGE = 13
    WORKER_CRASHED = 14
    NODE_LOST = 15
    CANCELLED = 16
    TIMED_OUT = 17
    LEASE_ENDED = 18
    NO_TRANSPORT = 19
    LIMIT_EXCEEDED = 20
    PROTOCOL = 21
    SYSTEM = 22
    OUT_OF_MEMORY = 23
    FORBIDDEN = 24
    RECLAIMED = 25
    GROUP_MISMATCH = 26
    TRAPPED = 27


class Error(RuntimeError):
    """Every failure that Fallow reports. What a Python function raises comes back as itself."""

    __module__ = "fallow"

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = ErrorCode(code)

    def __str__(self) -> str:
        return str(self.args[1])


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that was raised on a worker."""
