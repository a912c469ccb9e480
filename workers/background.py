"""Runs passes of work in threads that outlive every failure."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import NamedTuple

import redis
from django.core import checks
from django.db import connection

from scheduling.db import clock, schema, timeouts
from scheduling.errors import one_line

DATABASE_CALL_SECONDS = 10

logger = logging.getLogger(__name__)


class Chore(NamedTuple):
    name: str
    seconds: float
    once: Callable[[datetime], object]


@contextmanager
def logging_failures(name: str) -> Iterator[None]:
    """Log a failure and go on. An outage is expected, so it gets one line and no traceback."""
    try:
        with timeouts.recovering():
            yield
    except (*timeouts.UNREACHABLE, redis.RedisError, ConnectionError) as error:
        logger.warning("%s_postponed error=%s", name, one_line(error))
    except Exception:
        logger.exception("%s_failed", name)


@contextmanager
def own_connection() -> Iterator[None]:
    """A connection with time limits, for this thread and for the length of the block."""
    with closing(timeouts.limited_connection(DATABASE_CALL_SECONDS)) as own, timeouts.using(own):
        yield


def check_settings() -> None:
    """Exit if a setting would break the promise. Celery runs Django's checks, but ignores them."""
    found = checks.run_checks(tags=["horolog"])
    if errors := [each for each in found if each.is_serious() and not each.is_silenced()]:
        sys.exit("\n".join(["Horolog cannot start with these settings:", *map(str, errors)]))


def check_schema() -> bool:
    """Raise `SchemaError` unless the database fits this program. False if it cannot be asked now."""
    try:
        with own_connection():
            schema.require_current_once()
    except timeouts.UNREACHABLE as error:
        logger.warning("database_unreachable error=%s", one_line(error))
        return False
    return True


def thread(name: str, work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        with own_connection():
            work()

    (started := threading.Thread(target=run, name=name, daemon=True)).start()
    return started


def start(chore: Chore, stopping: threading.Event, forks: bool = False) -> None:
    def repeat() -> None:
        while not stopping.is_set():
            with delaying_forks(forks), logging_failures(chore.name):
                chore.once(clock.now())
            stopping.wait(chore.seconds)

    thread(chore.name, repeat)


class _ForkGate:
    """Keeps open SQLite connections from crossing a fork: the child would believe that it has their locks."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._reset)

    def _reset(self) -> None:
        self._condition, self._users = threading.Condition(), 0

    def _close(self) -> None:
        self._condition.acquire()
        self._condition.wait_for(lambda: not self._users)

    def _open(self) -> None:
        self._condition.release()

    @contextmanager
    def __call__(self, forks: bool = True) -> Iterator[None]:
        """Keep the process from forking while this thread uses the database."""
        if not forks or connection.vendor != "sqlite":
            yield
            return
        with self._condition:
            self._users += 1
        try:
            yield
        finally:
            connection.close()
            with self._condition:
                self._users -= 1
                self._condition.notify_all()


delaying_forks = _ForkGate()
