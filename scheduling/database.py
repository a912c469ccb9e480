"""Keeps a database that is down or frozen from hanging a process."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

UNREACHABLE = (OperationalError, InterfaceError)

_limit: float | None = None


def limit_calls(seconds: float | None) -> None:
    """Give each call on this process's new PostgreSQL connections a time limit. SQLite has its own."""
    global _limit
    _limit = seconds
    if seconds and connection.vendor == "postgresql":
        connection.settings_dict["OPTIONS"].setdefault("connect_timeout", max(2, min(5, round(seconds))))


@receiver(connection_created)
def _limit_connection(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if not (seconds := _limit) or connection.alias != DEFAULT_DB_ALIAS or connection.vendor != "postgresql":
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
    limit = round(seconds * 1000)
    raw.execute(f"SET idle_in_transaction_session_timeout = {limit}; SET lock_timeout = {limit}")


@contextmanager
def recovering() -> Iterator[None]:
    """Drop the connection after an error, so that a long-lived process's next call makes a new one."""
    try:
        yield
    except Exception:
        connection.close()
        raise
