"""Ask for runs from application code. Both functions work within the caller's transaction."""

from datetime import datetime
from typing import Any

from scheduling import access, operations
from scheduling.access.audit import Actor


def run(
    job: str, at: datetime | None = None, params: dict[str, Any] | None = None, key: str | None = None
) -> int:
    """Add a run of an existing job, and return its id. A time that has passed, or none, means now.

    A second call with the same `key` moves the run, if that has not started.
    """
    return operations.run_at(access.job_in_code(job), Actor.local("python"), at, params, key).pk


def cancel(job: str, key: str) -> bool:
    """Call off the run that has this key, and return whether one was waiting."""
    return operations.call_off(access.job_in_code(job), Actor.local("python"), key)
