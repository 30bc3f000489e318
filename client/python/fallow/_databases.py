"""A module's SQLite connection. Each worker's own gets what the script's has outside of files."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from typing import Any, Callable, Container

from ._plan import space_of

_ATTRIBUTES = "row_factory", "text_factory", "isolation_level"
# Those that belong to a connection, and change what a statement does.
_PRAGMAS = """automatic_index busy_timeout foreign_keys ignore_check_constraints legacy_alter_table
    query_only recursive_triggers reverse_unordered_selects trusted_schema""".split()
_LIKE = "case_sensitive_like"
_TABLES = "tables"
_FUNCTIONS = "select name, narg from pragma_function_list where not builtin"
# The pragma adds this pair.
_FUNCTIONS_OF_LIKE = {("like", 2), ("like", 3)}


def _ask(connection: Any, statement: str, *values: object) -> list[Any]:
    cursor = sys.modules["sqlite3"].Cursor(connection)  # It has no `row_factory` of the user's.
    factory, connection.text_factory = connection.text_factory, str
    try:
        return list(cursor.execute(statement, values))
    finally:
        connection.text_factory = factory


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _files_of(connection: Any) -> dict[str, str]:
    """Of its databases, by name. One in memory has an empty path."""
    return {"temp": ""} | {name: path for _, name, path in _ask(connection, "pragma database_list")}


def _state_of(connection: Any) -> dict[str, Any] | None:
    """Its settings and the version of its tables. None if it is closed, or another thread's."""
    with contextlib.suppress(sys.modules["sqlite3"].Error):
        state = {name: getattr(connection, name) for name in _ATTRIBUTES}
        state |= {name: _ask(connection, f"pragma {name}") for name in _PRAGMAS}
        state[_LIKE] = [(0,)]
        with contextlib.suppress(sys.modules["sqlite3"].Error):  # The function may be the user's.
            state[_LIKE] = _ask(connection, "select not 'a' like 'A'")
        files = _files_of(connection)
        versions = [
            _ask(connection, f"pragma {_quoted(name)}.schema_version")[0][0]
            for name in files
            if not files[name]
        ]
        changes = any(versions) and (connection.total_changes, connection.in_transaction)
        return state | {_TABLES: (files, versions, changes)}
    return None


def connection_of(value: Any) -> Any:
    """Of a connection or a cursor, or else None."""
    sqlite3 = sys.modules.get("sqlite3")
    if sqlite3 is None or not isinstance(value, (sqlite3.Connection, sqlite3.Cursor)):
        return None
    connection = getattr(value, "connection", value)
    return connection if _state_of(connection) else None


def _objects_in(connection: Any, name: str) -> list[Any]:
    """The type, name and statement of each, with the tables first."""
    own = "sql is not null and name not like 'sqlite!_%' escape '!'"
    table = f"{_quoted(name)}.sqlite_master"
    return _ask(
        connection, f"select type, name, sql from {table} where {own} order by type != 'table'"
    )


def _statements_for(connection: Any, name: str) -> list[tuple[str, list[Any]]]:
    """They make a database again, each with the rows that it is run for."""
    statements: list[tuple[str, list[Any]]] = []
    objects = _objects_in(connection, name)
    virtual = tuple(f"{each}_" for _, each, text in objects if text.startswith("CREATE VIRTUAL"))
    has_sequence = f"select 1 from {_quoted(name)}.sqlite_master where name = 'sqlite_sequence'"
    for kind, each, text in objects + [("table", "sqlite_sequence", "")] * len(
        _ask(connection, has_sequence)
    ):
        table = f"{_quoted(name)}.{_quoted(each)}"
        # SQLite keeps the statement without the database's name, and makes these tables itself.
        head, word, rest = text.partition(f" {kind.upper()} ")
        is_made = not text or kind == "table" and each.startswith(virtual)
        statements.append(
            (f"delete from {table}" if is_made else f"{head}{word}{_quoted(name)}.{rest}", [()])
        )
        if kind == "table" and not text.startswith("CREATE VIRTUAL"):
            columns = _ask(connection, "select name from pragma_table_info(?, ?)", each, name)
            names = [_quoted(column) for column, in columns]
            with contextlib.suppress(sys.modules["sqlite3"].OperationalError):  # It may have none.
                _ask(connection, f"select _rowid_ from {table} limit 0")
                names.append("_rowid_")
            # With the sign, no converter of the user's applies.
            rows = _ask(connection, f"select {', '.join(f'+{n} as c' for n in names)} from {table}")
            marks = ", ".join("?" * len(names))
            statements.append((f"insert into {table} ({', '.join(names)}) values ({marks})", rows))
    return statements


def _tables_of(connection: Any) -> dict[str, Any]:
    """For each database its path, bytes or statements, with what has not been committed."""
    tables: dict[str, Any] = {}
    for name, path in _files_of(connection).items():
        has_bytes = name == "main" and hasattr(connection, "serialize")  # From Python 3.11 on.
        if not path and has_bytes and _ask(connection, "pragma page_count")[0][0]:
            tables[name] = bytes(connection.serialize())
        else:
            tables[name] = path or _statements_for(connection, name)
    return tables


class Database:
    """For the caller. It is unpickled as a `Contents`."""

    def __init__(self, owner: object, name: object, connection: object) -> None:
        self._place, self._connection = (owner, name), connection
        self._version: object = None
        self._tables: dict[str, Any] = {}

    def __reduce__(self) -> tuple[object, ...]:
        state, functions = _state_of(self._connection) or {}, []
        if state:
            if (version := state.pop(_TABLES)) != self._version:
                self._version, self._tables = version, _tables_of(self._connection)
            functions = _ask(self._connection, _FUNCTIONS)
        return Contents, (*self._place, self._tables, state, functions)


_databases: weakref.WeakValueDictionary[int, Database] = weakref.WeakValueDictionary()


def database_of(owner: object, name: object, connection: object) -> Database:
    """One for all the names of a connection and of its cursors, and for all tasks."""
    return _databases.setdefault(id(connection), Database(owner, name, connection))


class Contents:
    """For a worker."""

    def __init__(
        self,
        owner: object,
        name: object,
        tables: dict[str, Any],
        settings: dict[str, Any],
        functions: list[Any],
    ) -> None:
        self.owner, self.name = owner, name
        self._tables, self._settings, self._functions = tables, settings, functions
        self.connection: Any = None
        self._as_filled: dict[str, Any] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Only for a snapshot, which so notices any change to the database."""
        return tuple, (self.connection and _state_of(self.connection),)

    def changes(self) -> list[tuple[object, str]]:
        """Since `fill`: the connection with each setting, and with its tables."""
        now = self.connection and _state_of(self.connection) or {}
        return [(self.connection, name) for name in now if now[name] != self._as_filled[name]]

    def fill(self, kept: Container[tuple[object, str]]) -> bool:
        """Leaves the `changes` that are to be kept. Returns whether there was anything to do."""
        connection = connection_of(space_of(self.owner).get(self.name))
        if connection is None or connection is self.connection:
            return False
        before = _state_of(connection) or {}
        settings = {
            k: before[k] if (connection, k) in kept else v for k, v in self._settings.items()
        }
        missing = set(self._functions) - set(_ask(connection, _FUNCTIONS))
        for name, count in missing - (
            _FUNCTIONS_OF_LIKE if missing >= _FUNCTIONS_OF_LIKE else set()
        ):
            connection.create_function(name, count, _refusal_for(name), deterministic=True)
        if (connection, _TABLES) not in kept:
            _replace_tables(connection, self._tables)
        _apply(connection, settings)
        self.connection, self._as_filled = connection, _state_of(connection) or {}
        return True


def _refusal_for(name: str) -> Callable[..., object]:
    """No connection tells which callable it has. Without this, SQLite's own might stand in."""

    def refuse(*_: object) -> object:
        sys.modules["sqlite3"].enable_callback_tracebacks(
            True
        )  # Its exception has no text of ours.
        raise RuntimeError(
            f"the script added the function {name!r} to an SQLite connection, and that cannot be"
            " sent. Add it in the connection's module, or in the initializer"
        )

    return refuse


def _apply(connection: Any, settings: dict[str, Any]) -> None:
    now = _state_of(connection) or {}
    for name, value in settings.items():
        if value != now[name] and name in _ATTRIBUTES:
            setattr(connection, name, value)
        elif value != now[name] and value:
            _ask(connection, f"pragma {name} = {value[0][0]}")


def _replace_tables(connection: Any, tables: dict[str, Any]) -> None:
    files = _files_of(connection)
    if all(
        tables.get(name) == (path or _objects_in(connection, name)) for name, path in files.items()
    ):
        if tables.keys() == files.keys():  # As for a plain file, whose transaction must go on.
            return
    try:
        _write_tables(connection, tables)
    except sys.modules["sqlite3"].OperationalError:  # A cursor has rows that nobody has fetched.
        for holder in gc.get_referrers(connection):
            if isinstance(holder, sys.modules["sqlite3"].Cursor):
                with contextlib.suppress(sys.modules["sqlite3"].ProgrammingError):  # It is closed.
                    holder.fetchall()
        _write_tables(connection, tables)


def _write_tables(connection: Any, tables: dict[str, Any]) -> None:
    connection.rollback()
    files = _files_of(connection)
    _apply(
        connection,
        {"foreign_keys": [(0,)], "query_only": [(0,)], "ignore_check_constraints": [(1,)]},
    )
    for kind, name, _ in _objects_in(connection, "temp"):
        _ask(connection, f"drop {kind} if exists temp.{_quoted(name)}")
    for name in files.keys() - {"main", "temp"}:
        _ask(connection, "detach ?", name)
    # A temporary trigger may be on a table of another database.
    for name, data in sorted(tables.items(), key=lambda table: table[0] == "temp"):
        if name not in ("main", "temp"):
            _ask(connection, "attach ? as ?", data if type(data) is str else ":memory:", name)
        elif name == "main" and not files[name] and type(data) is not str:
            with contextlib.closing(sys.modules["sqlite3"].connect(":memory:")) as source:
                if type(data) is bytes:
                    source.deserialize(data)
                source.backup(connection)
        for statement, rows in data if type(data) is list else ():
            for row in rows:
                _ask(connection, statement, *row)
        connection.commit()
