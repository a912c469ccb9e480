"""One-offs: runs that wait for a time of their own. A job may have any number of them."""

from datetime import datetime, timedelta
from typing import Any

from scheduling.engine import debts, gates
from scheduling.engine.transitions import Transaction
from scheduling.models import Job, Role, Run, Trigger


def add(tx: Transaction, job: Job, at: datetime, key: str | None, params: dict[str, Any] | None) -> Run:
    """Add a run for that time. The job is not locked, as the transaction may be a caller's and long."""
    run = tx.create(job, Trigger.ONE_OFF, at, role=Role.ONE_OFF, key=key, params=params)
    _set_time(tx, job, run, at)
    return run


def move(tx: Transaction, job: Job, run: Run, at: datetime) -> None:
    """Give another time to a run of this locked job that has not started."""
    if at > tx.now:
        tx.free_lines(run, job)
        debts.withdraw(tx, job, run)
    else:
        tx.wake_run(run)
    _set_time(tx, job, run, at)


def _set_time(tx: Transaction, job: Job, run: Run, at: datetime) -> None:
    deadline = job.definition.start_deadline
    tx.set(run, due_at=at, not_before=None, expires_at=at + timedelta(seconds=deadline) if deadline else None)
    if at > tx.now:
        tx.set(run, not_before=at)
        tx.keep_waiting(run, job, gates.waiting_until(at, run, job))
