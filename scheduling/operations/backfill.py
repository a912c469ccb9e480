"""Runs a job for due times in the past."""

from datetime import datetime

from scheduling import access, engine
from scheduling.access.audit import Actor
from scheduling.access.users import Viewer
from scheduling.db import clock
from scheduling.engine import lookup
from scheduling.errors import HorologError
from scheduling.models import Job
from scheduling.operations import candidates
from scheduling.operations.candidates import MOST_RUNS, Candidate
from scheduling.operations.jobs import require_readable
from scheduling.timetables import localise


def preview(
    job: Job,
    first: datetime,
    last: datetime,
    again: bool = False,
    downstream: bool = False,
    user: Viewer = None,
) -> list[Candidate]:
    """The due times that the job had from `first` to `last`, which are local to the job if naive."""
    require_readable(job)
    definition, now = job.definition, clock.now()
    if not definition.schedule:
        raise HorologError(f"{job.name} has no schedule, so it has no due times.")
    first, last = localise(first, definition), localise(last, definition)
    if first > last:
        raise HorologError("The range ends before it begins.")
    if not (times := first <= now and lookup.past_due_times(job, first, min(last, now), MOST_RUNS)):
        windows = " within its windows" if definition.windows else ""
        raise HorologError(
            f"{job.name} has no past due time{windows} in that range. Its schedule starts at "
            f"{definition.start_at}; set an earlier start_at to reach further back."
        )
    own = candidates.of_due_times(job, times, again)
    return [*own, *(candidates.downstream_of(own, user, now) if downstream else ())]


def start(
    job: Job, first: datetime, last: datetime, actor: Actor, again: bool = False, downstream: bool = False
) -> list[Candidate]:
    """Add a run for each due time that is not left out. They wait their turn, in order, in any mode."""
    access.require(actor, "change_job", job)
    with engine.transaction(clock.now()) as tx:
        jobs = candidates.lock(job, downstream)
        access.require_unchanged(actor, job := jobs[job.pk])
        if job.is_inactive or job.retired_at:
            raise HorologError(
                "The job was retired." if job.retired_at else f"{job.inactivity.message} Resume it first."
            )
        engine.plan_jobs(tx, jobs.values())
        found = preview(
            job, first, min(localise(last, job.definition), tx.now), again, downstream, actor.user
        )
        candidates.add(tx, found)
        for each, count in candidates.counts(found).items():
            span = {"from": first.isoformat(), "to": last.isoformat(), "runs": count}
            tx.record(actor, "backfilled", each, new=span)
    return found
