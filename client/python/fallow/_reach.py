"""Which of the script's globals, classes and modules a piece of code can get at."""

from __future__ import annotations

import abc
import dis
import enum
import functools
import importlib.util
import io
import operator
import re
import sys
import types
from typing import Any, Iterator, NamedTuple

from ._modules import (
    is_own,
    is_plain,
    is_standard,
    module_of,
    modules_in,
    own_modules,
    own_users_of,
    source_of,
)
from ._plan import Member
from ._structures import is_of_layout, reduce_unnamed

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})

_READS_ANY_GLOBAL = frozenset({"globals", "eval", "exec", "__globals__"})
_READS_ANY_ATTRIBUTE = frozenset({"getattr", "hasattr", "vars", "dir", "getmembers", "__dict__"})
# As in "{0.name}".format(module), where the text may come from anywhere.
_READS_ANY_DATA = frozenset({"format", "format_map", "eval", "exec", "query", "render"})
# As in getattr(module, "name"), and in pandas' query("x > @name").
_NAME_IN_TEXT = re.compile(r"^\w+$|(?<=@)\w+")
_MADE_WITH_THE_CLASS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_OF_THE_CLASS_ITSELF = frozenset(
    {"__module__", "__doc__", "__slots__", "__slotnames__", "_abc_impl", "__annotate_func__"}
)
_UNPICKLERS = frozenset({"pickle", "_pickle", "joblib", "dill", "shelve", "torch"})
# The classes that a script may register an accessor with.
_PANDAS_CLASSES = "DataFrame", "Series", "Index"
_ALL_MODULES = "<all modules>"
_IS_HEAP_TYPE = 1 << 9
_METHODS = (types.FunctionType, classmethod, staticmethod, property, functools.cached_property)


class _Scan(NamedTuple):
    loads: frozenset[str]
    names: frozenset[str]
    imports: frozenset[str]
    prefixes: frozenset[str]


@functools.lru_cache(4096)
def _scan(code: types.CodeType) -> _Scan:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    loads = {s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL")}
    names, imports, prefixes = set(code.co_names), set(), set()
    for level, members, step in zip(steps, steps[1:], steps[2:]):
        if step.opname == "IMPORT_NAME":
            name = "." * level.argval + step.argval
            imports.add(name)
            imports.update(name + "." * bool(step.argval) + each for each in members.argval or ())
    for constant in code.co_consts:
        if isinstance(constant, str):
            names.update(_NAME_IN_TEXT.findall(constant))
            loads.update(re.findall(r"@(\w+)", constant))
            prefixes.update(re.findall(r"^(\w[\w.]*)\.(?:$|[{%])", constant))
        elif isinstance(constant, types.CodeType):
            for own, inner in zip((loads, names, imports, prefixes), _scan(constant)):
                own.update(inner)
    return _Scan(frozenset(loads), frozenset(names), frozenset(imports), frozenset(prefixes))


def is_importable(value: Any) -> bool:
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    for name in getattr(value, "__qualname__", "<").split("."):
        found = getattr(found, name, None)
    return found is value


def is_made_by_import(kind: type) -> bool:
    """Whether a worker gets this class by importing its module."""
    if not is_own(kind.__module__):
        is_static = not kind.__flags__ & _IS_HEAP_TYPE or kind.__module__ == "_ctypes"
        return is_static or is_importable(kind)
    return kind.__module__ != "__main__" and is_importable(kind) and _has_source(kind.__module__)


def _has_source(name: str) -> bool:
    is_sent = getattr(getattr(sys.modules[name].__spec__, "loader", None), "has_source", None)
    return bool(source_of(name) if is_sent is None else is_sent)


def attributes_of(kind: type) -> list[str]:
    """Those that a task gets as they are at `submit`. The rest come with the class."""
    is_imported = is_made_by_import(kind)
    # A framework's metaclass makes objects that would not work as copies.
    is_managed = is_imported and type(kind) not in (type, abc.ABCMeta)
    is_managed = is_managed and not is_own(type(kind).__module__)
    names = []
    for name, value in vars(kind).items():
        if name in _OF_THE_CLASS_ITSELF or isinstance(value, _MADE_WITH_THE_CLASS):
            continue
        if is_of_layout(kind, name):
            continue
        is_method = isinstance(value, _METHODS)
        if isinstance(kind, enum.EnumMeta):
            is_sent = is_imported and is_method and not name.endswith("_")
        elif is_imported and name.startswith("__"):
            is_sent = is_method or value is None
        else:
            is_sent = is_method or not is_managed or type(value) in SCALARS
        names += [name] * is_sent
    return names


def definition_of(kind: type) -> dict[str, str]:
    """What an import decides, and what cannot be set afterwards."""
    parts = {"its bases": ", ".join(base.__name__ for base in kind.__bases__)}
    named: Any = kind.__members__ if isinstance(kind, enum.EnumMeta) else {}
    for name, member in named.items():
        is_fixed = is_plain(member.value) and type(member.value) not in (list, dict)
        parts[name] = repr(member.value) if is_fixed else "an object"
    return parts


class Variable(NamedTuple):
    """A name in a module, a class, a dict or an object."""

    owner: Any
    name: Any
    is_required: bool = False
    """If its value cannot be pickled, `submit` raises. Otherwise the worker's own stays."""

    @property
    def key(self) -> tuple[int, object]:
        return id(self.owner.space if type(self.owner) is Member else self.owner), self.name


class Reach:
    def __init__(self, other: Reach | None = None) -> None:
        self.globals: set[tuple[str, str]] = set()
        self.modules: set[str] = set()
        """Those that the code holds, imports or is part of, whether the user's own or not."""
        self.classes: set[type] = set()
        self._held: set[str] = set()
        self._whole: set[str] = set()
        self._names: set[str] = set()
        if other:
            self.update(other)

    def _sets(self) -> tuple[set[Any], ...]:
        return self.globals, self.modules, self.classes, self._held, self._whole, self._names

    def key(self) -> tuple[frozenset[Any], ...]:
        return tuple(map(frozenset, self._sets()))

    def update(self, other: Reach) -> None:
        for own, more in zip(self._sets(), other._sets()):
            own.update(more)

    def add(self, value: Any) -> None:
        """Notes what `value` itself leads to, and nothing of what it holds."""
        if isinstance(value, types.ModuleType):
            self._hold(value.__name__)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, types.FunctionType):
            self._add_name_of(value)
            if is_own(module := module_of(value)):
                self.add_code(value.__code__, str(module))
            elif module is None:  # Its globals go with it, and may be modules.
                self._names.update((scan := _scan(value.__code__)).names)
                self._add_imports(scan.imports, None)
        elif isinstance(value, types.BuiltinFunctionType) or hasattr(type(value), "cache_info"):
            self._add_name_of(value)
        elif isinstance(value, (operator.attrgetter, operator.methodcaller)):
            self._names.add("getattr")

    def add_code(self, code: types.CodeType, module: str) -> None:
        scan = _scan(code)
        self.modules.add(module)
        self.globals.update((module, name) for name in scan.loads)
        self._names.update(scan.names)
        if not _READS_ANY_GLOBAL.isdisjoint(scan.names):
            self.add_all_of(module)
        if "modules" in scan.names:  # As in sys.modules[__name__].
            self._hold(module)
        self._add_imports(scan.imports, vars(sys.modules[module]).get("__package__"))
        if "import_module" in scan.names or "__import__" in scan.names:
            self._add_imports(scan.names, None)
            # As in import_module(f"models.{name}"). They are read now, and imported when needed.
            for text in *scan.prefixes, vars(sys.modules[module]).get("__package__") or "":
                for name in modules_in(text):
                    source_of(name)

    def add_any_class(self) -> None:
        """For a value that is not known yet, as for one that the task unpickles."""
        self._names.add("read_pickle")

    def add_all_of(self, module: str) -> None:
        self._whole.add(module)

    def _add_imports(self, names: frozenset[str], package: str | None) -> None:
        for name in names:
            if name.startswith(".") and (package or "").count(".") + bool(package) < _level(name):
                continue
            parts = importlib.util.resolve_name(name, package).split(".")
            for length in range(len(parts)):
                self._import(".".join(parts[: length + 1]))

    def _import(self, name: str) -> None:
        if name in self._held:
            return
        self._hold(name)
        if name not in sys.modules and (source := source_of(name)):
            scan = _scan(compile(source.text, name, "exec", dont_inherit=True))
            self._names.update(scan.names)
            is_package = source.search_path is not None
            self._add_imports(scan.imports, name if is_package else name.rpartition(".")[0])

    def _hold(self, name: str) -> None:
        self._held.add(name)
        self.modules.add(name)

    def _add_class(self, kind: type) -> None:
        if parts := reduce_unnamed(kind):
            return self._add_class(parts[1][0])
        self._add_name_of(kind)
        if not is_made_by_import(kind):
            self.classes.add(kind)
        elif is_own(kind.__module__) and kind not in self.classes:
            self.classes.add(kind)
            for base in filter(is_made_by_import, (*kind.__mro__, type(kind))):
                self._add_class(base)

    def add_what_is_found_by_name(self) -> None:
        """By an import, a pickle or a package. Which of it the code gets at cannot be told."""
        imports = self.imports_by_name() or "modules" in self._names and "sys" in self._held
        loads = not self._names.isdisjoint(("load", "loads", "open", "Unpickler"))
        unpickles = "read_pickle" in self._names or loads and bool(self.modules & _UNPICKLERS)
        if imports or unpickles:
            self._names.add(_ALL_MODULES)
        for name in own_modules() if imports else ():
            self.modules.add(name)
            self.add_all_of(name)
        # A package may have been handed a class, as pandas is an accessor. NumPy takes none.
        users = own_users_of(self.uses_packages() - {"numpy"})
        for name in [*own_modules(), "__main__"] if unpickles else users:
            for value in list(vars(sys.modules[name]).values()):
                if isinstance(value, type) and value.__module__ == name:
                    self._add_class(value)

    def asked_for_subclasses(self) -> list[type]:
        return list(self.classes) if "__subclasses__" in self._names else []

    def add_subclasses(self) -> None:
        for kind in self.asked_for_subclasses():
            for subclass in type.__subclasses__(kind):
                self._add_class(subclass)

    def _add_name_of(self, value: Any) -> None:
        module = getattr(value, "__module__", None)
        if isinstance(module, str) and module in sys.modules:
            self.modules.add(module)
            # So that the task can pickle it by name, too.
            if is_own(module) and vars(sys.modules[module]).get(value.__qualname__) is value:
                self.globals.add((module, value.__qualname__))

    def uses_packages(self) -> set[str]:
        """Those that are not in the standard library, nor the user's own."""
        packages = {name.partition(".")[0] for name in self.modules}
        return {name for name in packages if not is_own(name) and not is_standard(name)}

    def unimported(self) -> list[str]:
        """The user's modules that a task may be the first to import."""
        return [name for name in self._held if name not in sys.modules and source_of(name)]

    def looks_at_all_modules(self) -> bool:
        return _ALL_MODULES in self._names

    def makes_tasks(self) -> bool:
        return "current_executor" in self._names or f"{__package__}._nested" in self.modules

    def imports_by_name(self) -> bool:
        return not self._names.isdisjoint(("import_module", "__import__"))

    def calls_id(self) -> bool:
        return any(name == "id" for _, name in self.globals)

    def extensible_classes(self) -> list[type]:
        """The installed ones that it uses, and that a script is meant to add to."""
        pandas = sys.modules.get("pandas") if "pandas" in self.uses_packages() else None
        return [getattr(pandas, name) for name in _PANDAS_CLASSES] if pandas else []

    def sets_umask(self) -> bool:
        """Or the locale. No guard sees either, so they are restored after each such task."""
        return not self._names.isdisjoint(("umask", "setlocale"))

    def may_use_numpys_generator(self) -> bool:
        names = self._names.union(*(name.split(".") for name in self.modules))
        return bool(self._whole or names & ({"random", "matlib"} | _READS_ANY_ATTRIBUTE))

    def submodules(self) -> set[str]:
        """Those that code gets at as attributes, which it can only once they are imported."""
        found, parents = set(), {name for name in self._held if name in sys.modules}
        while parents:
            children = {f"{parent}.{name}" for parent in parents for name in self._names}
            parents = children & sys.modules.keys()
            found |= parents
        return found

    def whole_namespaces(self) -> list[types.ModuleType]:
        """The modules in which a new name, or a reload, may change what the code does."""
        names = self.modules - {"__main__"} | self._held | self._whole
        return [sys.modules[name] for name in names if is_own(name)]

    def variables(self) -> Iterator[Variable]:
        for module, name in sorted(self.globals):
            yield Variable(sys.modules[module], name, module == "__main__")
        reads_any = not _READS_ANY_ATTRIBUTE.isdisjoint(self._names)
        reads_data = not _READS_ANY_DATA.isdisjoint(self._names)
        for module in sorted(filter(is_own, self._held | self._whole)):
            is_whole = reads_any or module in self._whole
            for name, value in list(vars(sys.modules[module]).items()):
                # A package that is given the module may read its settings, which cost little.
                is_read = is_whole or name in self._names or is_plain(value)
                if not name.startswith("__") or name == "__getattr__":
                    if is_read or reads_data and _is_data(value):
                        yield Variable(sys.modules[module], name)
        for kind in self.classes:
            is_required = not is_made_by_import(kind)
            yield from (Variable(kind, name, is_required) for name in attributes_of(kind))
        for kind in self.extensible_classes():
            for name in list(vars(kind)):
                if (reads_any or name in self._names) and _is_the_scripts(vars(kind)[name]):
                    yield Variable(kind, name, True)


def _is_the_scripts(attribute: object) -> bool:
    """Whether it is a method, a property or an accessor that no import on a worker adds."""
    inner = getattr(attribute, "_accessor", None) or getattr(attribute, "fget", attribute)
    return getattr(inner, "__module__", None) == "__main__"


def _is_data(value: object) -> bool:
    return not isinstance(value, (types.FunctionType, type, types.ModuleType, io.IOBase))


def _level(name: str) -> int:
    return len(name) - len(name.lstrip("."))
