"""Begin, plan and end maintenance."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime

from scheduling import access, engine
from scheduling.access.audit import Actor
from scheduling.access.users import Viewer
from scheduling.db import clock, sql
from scheduling.errors import ConflictError, HorologError
from scheduling.models import Job, Maintenance, Reason, Revision
from scheduling.models.outcomes import storable
from scheduling.monitoring import summaries
from scheduling.operations.jobs import LONGEST_REASON
from scheduling.timetables import INSTANT, Starts, Timetables


@dataclass(frozen=True)
class CatchUp:
    """A job's runs that start when maintenance ends, and how many of them skipping drops."""

    job: str
    owner: str | None
    runs: int
    dropped_by_skip: int


def begin(
    actor: Actor, reason: str = "", at: datetime | None = None, until: datetime | None = None
) -> Maintenance:
    """From `at`, by default now, no run starts. Without `until`, a person ends it."""
    access.require(actor, "change_maintenance")
    if len(reason) > LONGEST_REASON:
        raise HorologError(f"The reason is longer than {LONGEST_REASON} characters.")
    with engine.transaction(clock.now()) as tx:
        begins_at = max(at or tx.now, tx.now)
        if until and until <= begins_at:
            raise HorologError(f"It would end at {until.isoformat(' ', 'seconds')}, before it has begun.")
        if other := engine.lock_maintenance(tx):
            raise ConflictError(f"{summaries.of_maintenance(other, tx.now)} End that one first.")
        return engine.begin_maintenance(tx, actor, storable(reason), begins_at, until)


def end(actor: Actor, skip: bool = False, catch_up: bool = False) -> None:
    """End the maintenance that is on, or call off the planned one. With `skip`, no due time of it runs.

    After a restore, catching up repeats forgotten work, so that takes `catch_up`.
    """
    access.require(actor, "change_maintenance")
    if skip and catch_up:
        raise HorologError("Choose either to skip or to catch up.")
    with engine.transaction(clock.now()) as tx:
        if not (row := engine.lock_maintenance(tx)):
            raise HorologError("No maintenance is on or planned.")
        access.require_unchanged(actor, row)
        if row.restored_at and not (skip or catch_up):
            raise HorologError(
                f"{row.reason} Choose: --catch-up runs that time's work again, and --skip runs none of it."
            )
        engine.end_maintenance(tx, row, actor, skip)


def catching_up(user: Viewer) -> list[CatchUp]:
    """What would start if maintenance ended now, for each job that the user sees."""
    now = clock.now()
    if not (row := Maintenance.current(now)) or not row.covers(now):
        return []
    runs, dropped = Counter[int](), Counter[int]()
    waiting = access.live_runs(user).due().waiting().exclude(reason__in=(Reason.PAUSED, Reason.STOPPED))
    for run in waiting.only(
        "job", "role", "trigger", "origin", "due_at", "not_before", "attempt", "despite_maintenance"
    ).iterator():
        runs[run.job_id] += 1
        dropped[run.job_id] += row.would_skip(run)
    timetables = Timetables()
    for job in Revision.preloading(
        access.jobs(user).filter(next_due_at__lte=now).select_related("process_class")
    ):
        count = _unplanned(job, timetables, now, is_held=job.pk in runs)
        runs[job.pk] += count
        dropped[job.pk] += count
    jobs = Job.objects.filter(pk__in=sql.among((+runs).keys())).select_related("owner").order_by("name")
    return [CatchUp(job.name, job.owner_name, runs[job.pk], dropped[job.pk]) for job in jobs]


def _unplanned(job: Job, timetables: Timetables, now: datetime, is_held: bool) -> int:
    """How many more runs the job gets once a Beat sees its due times, as when none is running."""
    ending_now = Maintenance(begins_at=job.created_at, ends_at=now + INSTANT)
    count = replace(Starts.of(job, timetables), maintenance=ending_now).count_in(job.created_at, now)
    return 0 if is_held and job.definition.catches_up_latest else min(count, job.definition.max_backlog)
