"""What differs between databases: one module for each, with a subclass of `Session`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.module_loading import import_string

from scheduling.db import external, sessions
from scheduling.errors import HorologError
from workers.kinds.databases.session import Session

SESSIONS = {"postgresql": "PostgreSQL", "mysql": "MySQL", "sqlite": "SQLite"}


def session_class(connection: str) -> type[Session]:
    vendor = external.vendor(connection)
    found: type[Session] = import_string(f"{__name__}.{vendor}.{SESSIONS[vendor]}")  # loads its driver alone
    return found


@contextmanager
def open_session(
    connection: str, tag: str, variables: Mapping[str, str | None], role: str | None
) -> Iterator[Session]:
    """A run's session, which anyone who knows the tag can find and end. A `role` logs in as itself."""
    kind = session_class(connection)
    options: dict[str, Any] = kind.options(tag) | {"role": role}
    with external.open_connection(connection, **options) as database:
        if database.vendor == "postgresql" and sessions.is_behind_pooler(database):
            _refuse_shared_session(connection, database, options)
        try:
            session = kind(database.connection)
            session.prepare(tag, variables)
            yield session
        except kind.error as error:
            raise kind.explain(error) from None


def _refuse_shared_session(name: str, database: BaseDatabaseWrapper, options: dict[str, Any]) -> None:
    """Others would get the run's settings and its mark, and a timeout would end their session."""
    with external.open_connection(name, **options) as other:
        ours, theirs = set(), set()
        for _ in range(3):
            ours.add(sessions.backend_pid(database))
            theirs.add(sessions.backend_pid(other))
    if len(ours) > 1 or ours & theirs:
        raise HorologError(
            f"The connection {name!r} leads to a pooler in transaction mode, and a job needs a session "
            "of its own. Connect to the server itself, or to a pool in session mode."
        )
