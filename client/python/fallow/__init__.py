"""Run Python, and native functions, on a cluster's idle cores."""

# Every worker imports this package, so what few calls need is imported where it is used.
import contextlib
import hashlib  # noqa: F401
import importlib
import sys
from typing import TYPE_CHECKING

from . import _cxx_runtime  # noqa: F401

# With hashlib, this keeps a Python that has its own OpenSSL from getting the system's through us.
with contextlib.suppress(ImportError):
    importlib.import_module("_ssl")

try:
    from ._native import VERSION, Buffer, Worker, should_checkpoint
except ModuleNotFoundError as missing:
    raise ImportError(
        f"the fallow in {__path__[0]} was not built for Python {sys.version.split()[0]}. "
        "Install it with this Python's pip"
    ) from missing

from ._actors import Actor
from ._checkpoints import checkpoint, restore
from ._errors import Error, ErrorCode
from ._executor import Executor
from ._group import Group
from ._lease import Function, Lease
from ._memory import Attached, Memory
from ._modules import record_imports
from ._nested import current_executor
from ._refs import Ref

if TYPE_CHECKING:
    from ._batch import Batch, detach
    from ._named import deploy, invoke
    from ._pool import Pool
    from ._state import State
else:
    _HOMES = dict(Batch="batch", detach="batch", deploy="named", invoke="named")
    _HOMES.update(Pool="pool", State="state")

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'fallow' has no attribute {name!r}")
        return getattr(importlib.import_module(f"fallow._{_HOMES[name]}"), name)


record_imports()

__version__ = VERSION
__all__ = [
    "Actor",
    "Attached",
    "Batch",
    "Buffer",
    "Error",
    "ErrorCode",
    "Executor",
    "Function",
    "Group",
    "Lease",
    "Memory",
    "Pool",
    "Ref",
    "State",
    "Worker",
    "checkpoint",
    "current_executor",
    "deploy",
    "detach",
    "invoke",
    "restore",
    "should_checkpoint",
]
