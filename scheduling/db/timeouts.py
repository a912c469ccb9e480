"""Keeps a database that is down or frozen from hanging a process, and says what is wrong with it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from django.db import (
    DEFAULT_DB_ALIAS,
    InterfaceError,
    InternalError,
    OperationalError,
    connection,
    connections,
)
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

# A session that the server ended for idling in a transaction, and a demoted primary, give InternalError.
UNREACHABLE = (OperationalError, InterfaceError, InternalError)
FULL_BYTES = 100_000
LIMIT, LOCK_LIMIT = "HOROLOG_CALL_SECONDS", "HOROLOG_LOCK_SECONDS"
LOCK_NOT_AVAILABLE = "55P03"


def describe(error: BaseException) -> str:
    """A database's error in one line. A full disk is named, which SQLite may report as an I/O error."""
    cause = str(error).strip().partition("\n")[0]
    is_full = "disk is full" in cause or "No space left" in cause or has_full_disk()
    return f"the disk under the database is full: {cause}" if is_full else cause


def is_lock_timeout(error: BaseException) -> bool:
    return getattr(error.__cause__, "sqlstate", None) == LOCK_NOT_AVAILABLE


def has_full_disk() -> bool:
    """Whether the database is a file on this host's disk, and that is full."""
    with suppress(OSError):
        if connection.vendor == "sqlite":
            return shutil.disk_usage(Path(connection.settings_dict["NAME"]).parent).free < FULL_BYTES
    return False


def limit_calls(seconds: float) -> None:
    """Give every call of this process on PostgreSQL a time limit. SQLite has its busy timeout."""
    connection.close()
    connection.settings_dict.update(_limits(seconds))


def limited_connection(seconds: float, lock_seconds: float | None = None) -> BaseDatabaseWrapper:
    """A further connection with such a limit, and perhaps a shorter one on waiting for a row lock."""
    limited = connections.create_connection(DEFAULT_DB_ALIAS)
    limited.settings_dict = limited.settings_dict | _limits(seconds) | {LOCK_LIMIT: lock_seconds}
    return limited


@contextmanager
def using(replacement: BaseDatabaseWrapper) -> Iterator[None]:
    """Make it this thread's default connection."""
    former, connections[DEFAULT_DB_ALIAS] = connections[DEFAULT_DB_ALIAS], replacement
    try:
        yield
    finally:
        connections[DEFAULT_DB_ALIAS] = former


@contextmanager
def recovering() -> Iterator[None]:
    """Drop the connection after an error, so that a long-lived process's next call makes a new one."""
    try:
        yield
    except Exception:
        connection.close()
        raise


def _limits(seconds: float) -> dict[str, Any]:
    if connection.vendor != "postgresql":
        return {}
    return {
        LIMIT: seconds,
        "OPTIONS": {"connect_timeout": 5, "prepare_threshold": 0} | connection.settings_dict["OPTIONS"],
    }


@receiver(connection_created)
def _limit_connection(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if not (seconds := connection.settings_dict.get(LIMIT)):
        return
    import psycopg

    raw = connection.connection

    # A frozen server's kernel still acknowledges packets, so neither libpq's settings nor the server's
    # statement_timeout end the wait. Every psycopg call waits in this one method.
    def wait(steps: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return psycopg.Connection.wait(raw, steps, interval, timeout or seconds)
        except psycopg.errors._WaitTimeout:
            raw.close()
            raise psycopg.OperationalError(f"the database gave no answer within {seconds:g} s") from None

    raw.wait = wait
    # If this process freezes or is cut off inside a transaction, the server frees its row locks.
    idle, lock = (
        round(each * 1000) for each in (seconds, connection.settings_dict.get(LOCK_LIMIT) or seconds)
    )
    raw.execute(f"SET idle_in_transaction_session_timeout = {idle}; SET lock_timeout = {lock}")
