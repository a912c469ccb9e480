"""Plans the next due time a moment early, so that only the commit is left to do when that time has come.

The transaction stays open until then. So nobody sees a run before its time, and no message is sent early.
It is rolled back as soon as anybody waits for one of its jobs, so an edit or a pause still comes first.
The jobs are then planned at their due time, like those that are not planned ahead at all.
"""

import time
from contextlib import suppress
from datetime import datetime

from django.db import connection
from django.db.models import Exists, OuterRef, QuerySet

from scheduling.db import clock, sql
from scheduling.engine.core import committing, locking, planner
from scheduling.models import Dependency, Job, JobState, Revision, Run

#: How early to begin: seconds, and further seconds for each job.
LEAD, LEAD_PER_JOB = 0.03, 0.0005
LONGEST_LEAD = LEAD + LEAD_PER_JOB * planner.BATCH
LOOK_SECONDS = 0.02

_IS_WAITED_FOR = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"


class _GiveWayError(Exception):
    pass


class PlanningAhead:
    """Call it with the earliest due time of all. It returns how many seconds later to call it again."""

    def __init__(self) -> None:
        self._due: datetime | None = None
        self._lead = 0.0

    def __call__(self, due: datetime) -> float:
        left = _seconds_until(due)
        if left <= 0 or connection.vendor != "postgresql":  # SQLite has one lock for everything
            return float("inf")
        if left > LONGEST_LEAD:
            return left - LONGEST_LEAD
        if due != self._due:
            count = _candidates(due)[: planner.BATCH].count()
            self._due, self._lead = due, count and LEAD + LEAD_PER_JOB * count
        if left > self._lead:
            return left - self._lead
        self._lead = 0  # once for each due time
        with suppress(_GiveWayError):
            _plan(due, give_up=time.monotonic() + left + LOOK_SECONDS)
        return 0


def _candidates(due: datetime) -> QuerySet[Job]:
    """The jobs for which the end of no run, within the lead, could change what is decided."""
    live = Run.objects.live().filter(job=OuterRef("pk"))
    links = Dependency.objects.filter(job=OuterRef("pk"))
    jobs = Job.objects.filter(~Exists(live), ~Exists(links), next_due_at=due, state=JobState.ACTIVE)
    return jobs.filter(process_class__max_processes=None, process_class__paused=False)


def _plan(due: datetime, give_up: float) -> None:
    with committing.transaction(due) as tx:
        jobs = locking.lock_jobs(_candidates(due)[: planner.BATCH], skip_locked=True)
        Revision.preload(jobs)
        planner.plan_jobs(tx, [job for job in jobs if not job.definition.locks])
        tx.flush()
        while jobs and (left := _seconds_until(due)) > 0:
            if time.monotonic() > give_up or sql.execute(_IS_WAITED_FOR):  # the first, if the clock went back
                raise _GiveWayError
            time.sleep(min(left, LOOK_SECONDS))


def _seconds_until(moment: datetime) -> float:
    return (moment - clock.estimate()).total_seconds()
