"""Runs a job for due times in the past."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q

from scheduling import access, engine
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.db import clock
from scheduling.engine import locking, planner
from scheduling.errors import HorologError
from scheduling.models import Job, Run, RunState, Trigger
from scheduling.models.states import LIVE
from scheduling.operations.jobs import require_readable
from scheduling.timetables import INSTANT, Timetables, localise

MOST_DUE_TIMES = 10_000


@dataclass(frozen=True)
class Candidate:
    """`left_out` says why the due time would not be run; it is empty if it would."""

    due_at: datetime
    left_out: str


def preview(job: Job, first: datetime, last: datetime, again: bool = False) -> list[Candidate]:
    """The past due times from `first` to `last`, which are local to the job if naive."""
    require_readable(job)
    definition = job.definition
    if not definition.schedule:
        raise HorologError(f"{job.name} has no schedule, so it has no due times.")
    first, last = localise(first, definition), localise(last, definition)
    if first > last:
        raise HorologError("The range ends before it begins.")
    last = min(last, clock.now())
    timetable = Timetables().of(definition)
    if not (count := timetable.count_in(first, last)):
        raise HorologError(
            f"{job.name} has no past due time in that range. Its schedule starts at {definition.start_at}; "
            "set an earlier start_at to reach further back."
        )
    if count > MOST_DUE_TIMES:
        raise HorologError(f"That range has {count:,} due times; a backfill takes up to {MOST_DUE_TIMES:,}.")

    runs = Run.objects.filter(
        Q(last_due_at__gte=first) | Q(due_at__gte=first), job=job, due_at__lte=last, misdated=False
    )
    times = [due for due, _ in zip(timetable.after(first - INSTANT), range(count), strict=False)]
    states: dict[datetime, set[str]] = {due: set() for due in times}
    for begin, end, state in runs.values_list("due_at", "last_due_at", "state"):
        for due in times[bisect_right(times, begin - INSTANT) : bisect_right(times, end or begin)]:
            states[due].add(state)
    return [Candidate(due, _left_out(job, due, states[due], again)) for due in times]


def _left_out(job: Job, due: datetime, states: set[str], again: bool) -> str:
    if not states.isdisjoint(LIVE):
        return "it is waiting or running"
    if again:
        return ""
    if RunState.SUCCEEDED in states:
        return "it succeeded"
    return (
        "it may have succeeded: runs that old were pruned"
        if job.pruned_until and due <= job.pruned_until
        else ""
    )


def start(job: Job, first: datetime, last: datetime, actor: Actor, again: bool = False) -> list[Candidate]:
    """Add a run for each due time that is not left out. They wait their turn, in order, in any mode."""
    access.require(actor, "change_job", job)
    with engine.transaction(clock.now()) as tx:
        job = locking.lock_job(job.pk)
        if job.is_inactive or job.retired_at:
            raise HorologError(
                "The job was retired." if job.retired_at else f"{job.inactivity.message} Resume it first."
            )
        planner.plan_jobs(tx, [job])
        tx.flush()
        candidates = preview(job, first, min(localise(last, job.definition), tx.now), again)
        chosen = [candidate.due_at for candidate in candidates if not candidate.left_out]
        for due in chosen:
            tx.create(job, Trigger.BACKFILL, due)
        span = {"from": first.isoformat(), "to": last.isoformat(), "runs": len(chosen)}
        tx.add(audit.record(actor, "backfilled", job, tx.now, new=span))
    return candidates
