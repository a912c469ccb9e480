"""Opens the engine's transactions, and does what follows their commit."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from django.db.transaction import on_commit

from scheduling import shortages
from scheduling.db import schema, sql
from scheduling.db.timeouts import UNREACHABLE, is_lock_timeout
from scheduling.engine.core import locking, quarantine
from scheduling.engine.core.transitions import Transaction

logger = logging.getLogger(__name__)

_to_release: ContextVar[deque[Transaction] | None] = ContextVar("to_release", default=None)


@contextmanager
def transaction(now: datetime) -> Iterator[Transaction]:
    """A transaction after whose commit the runs that it made or unblocked are sent."""
    schema.require_current_once()
    with sql.atomic():
        tx = Transaction(now)
        yield tx
        tx.flush()
        on_commit(tx.announce, robust=True)
        if tx.freed_lines or tx.woken_jobs:
            on_commit(lambda: _release_after(tx), robust=True)


def for_jobs(job_ids: list[int], now: datetime, work: Callable[[Transaction, list[int]], object]) -> None:
    """Do `work` for all these jobs in one transaction, so that no bad job holds up the others.

    If it fails, the jobs at fault are found by halving, and stopped.
    """
    try:
        with transaction(now) as tx:
            work(tx, job_ids)
    except (*UNREACHABLE, schema.SchemaError):
        raise
    except Exception as error:
        if shortages.is_shortage(error):
            raise
        if len(job_ids) > 1:
            middle = len(job_ids) // 2
            for_jobs(job_ids[:middle], now, work)
            for_jobs(job_ids[middle:], now, work)
            return
        logger.exception("job_unplannable job_id=%s", job_ids[0])
        with transaction(now) as tx:
            quarantine.stop(tx, locking.lock_job(job_ids[0]), f"{type(error).__name__}: {error}")


def _release_after(tx: Transaction) -> None:
    """Release what the transaction unblocked, and in turn what that unblocks, without recursion."""
    from scheduling.engine.core import release  # which opens transactions itself

    if (waiting := _to_release.get()) is not None:
        waiting.append(tx)
        return
    mark = _to_release.set(waiting := deque([tx]))
    try:
        while waiting:
            release.after(waiting.popleft())
    except UNREACHABLE as error:
        if not is_lock_timeout(error):  # if it is one, Beat's sweep takes over
            raise
    finally:
        _to_release.reset(mark)
