"""A module's SQLite database that has no file. Each worker's own gets the script's contents."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from typing import Any, Container

from ._plan import space_of


def _ask(connection: Any, pragma: str) -> Any:
    cursor = sys.modules["sqlite3"].Cursor(connection)  # It has no `row_factory` of the user's.
    return cursor.execute(f"pragma {pragma}").fetchall()[0][-1]


def _version_of(connection: Any) -> object:
    """None if it is closed, or belongs to another thread."""
    with contextlib.suppress(sys.modules["sqlite3"].Error):
        changes = connection.total_changes, connection.in_transaction
        return _ask(connection, "schema_version"), *changes
    return None


def connection_in_memory(value: Any) -> Any:
    """Of a connection or a cursor, or else None."""
    sqlite3 = sys.modules.get("sqlite3")
    if sqlite3 is None or not isinstance(value, (sqlite3.Connection, sqlite3.Cursor)):
        return None
    connection = getattr(value, "connection", value)
    is_in_memory = _version_of(connection) and not _ask(connection, "database_list")
    return connection if is_in_memory else None


def _contents_of(connection: Any) -> bytes | str:
    """With what has not been committed, which a backup would wait for."""
    if not _ask(connection, "page_count"):
        return ""
    if hasattr(connection, "serialize"):  # From Python 3.11 on.
        return bytes(connection.serialize())
    factories = connection.row_factory, connection.text_factory
    connection.row_factory, connection.text_factory = None, str
    try:
        return "\n".join(connection.iterdump())
    finally:
        connection.row_factory, connection.text_factory = factories


class Database:
    """For the caller. It is unpickled as a `Contents`."""

    def __init__(self, owner: object, name: object, connection: object) -> None:
        self._place, self._connection = (owner, name), connection
        self._version: object = None
        self._contents: bytes | str = ""

    def __reduce__(self) -> tuple[object, ...]:
        if (version := _version_of(self._connection)) not in (None, self._version):
            self._version, self._contents = version, _contents_of(self._connection)
        return Contents, (*self._place, self._contents)


_databases: weakref.WeakValueDictionary[int, Database] = weakref.WeakValueDictionary()


def database_of(owner: object, name: object, connection: object) -> Database:
    """One for all the names of a connection and of its cursors, and for all tasks."""
    return _databases.setdefault(id(connection), Database(owner, name, connection))


class Contents:
    """For a worker."""

    def __init__(self, owner: object, name: object, data: bytes | str) -> None:
        self.owner, self.name, self._data = owner, name, data
        self.connection: Any = None

    def __reduce__(self) -> tuple[object, ...]:
        """Only for a snapshot, which so notices any change to the database."""
        return tuple, (self.connection and _version_of(self.connection),)

    def fill(self, kept: Container[object]) -> bool:
        """Returns whether there was anything to do."""
        connection = connection_in_memory(space_of(self.owner).get(self.name))
        if connection is None or connection is self.connection or connection in kept:
            return False
        sqlite3 = sys.modules["sqlite3"]
        with contextlib.closing(sqlite3.connect(":memory:")) as source:
            if isinstance(self._data, bytes):
                source.deserialize(self._data)
            else:
                source.executescript(self._data)
            connection.rollback()
            try:
                source.backup(connection)
            except sqlite3.OperationalError:  # A cursor has rows that nobody has fetched.
                for holder in gc.get_referrers(connection):
                    if isinstance(holder, sqlite3.Cursor):
                        with contextlib.suppress(sqlite3.ProgrammingError):  # It is closed.
                            holder.fetchall()
                source.backup(connection)
        self.connection = connection
        return True
