"""What will start, wait and end in a coming span of time, and which deadlines will be kept."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q

from scheduling import access, batches
from scheduling.access.users import Viewer
from scheduling.db import clock
from scheduling.errors import HorologError
from scheduling.forecast import lost_deadlines
from scheduling.forecast.causes import AFTER, Cause
from scheduling.forecast.memory import FIRST_ID
from scheduling.forecast.simulation import MOST_RUNS, TOO_MANY, Simulation
from scheduling.models import Job, Reason, Revision, Role, Run, RunState
from scheduling.timetables import Starts, Timetables, starts

LONGEST = timedelta(days=32)
MOST_NAMED = 10
#: A due time that is passed over for another reason is listed only for the sake of a deadline.
CROWDED_OUT = (Reason.REPLACED, Reason.MAX_INSTANCES, Reason.MAX_BACKLOG)


class Expected(NamedTuple):
    """One run. Without `starts_at` it will not start, and `reason` says why; otherwise, what it waits for."""

    job: str
    owner: str | None
    #: The run's id, if it exists already.
    run: int | None
    due_at: datetime
    starts_at: datetime | None
    ends_at: datetime | None
    #: In seconds. `duration` is None for a job with no success to go by, which is taken to need no time.
    wait: float | None
    duration: float | None
    reason: str
    #: The full name of the job that `reason` names, if it names one.
    waits_for: str | None
    finish_by: datetime | None
    #: None without a `finish_by`, or if it depends on a duration or a worker that is not known.
    in_time: bool | None


@dataclass(frozen=True)
class Forecast:
    runs: list[Expected]
    notes: list[str]


def between(first: datetime | None, last: datetime | None, user: Viewer) -> Forecast:
    """The user's runs that are due or under way in that span, by default the coming day, by their starts."""
    now = clock.now()
    first = first or now
    last = last or first + timedelta(days=1)
    if not now < last <= now + LONGEST or last < first:
        raise HorologError(f"A forecast ends after it begins, and within the next {LONGEST.days} days.")
    live = Run.objects.live().filter(Q(not_before=None) | Q(not_before__lte=last), resident_id=None)
    coming = (
        Q(next_due_at__lte=last)
        | Q(wake_at__lte=last)
        | Q(paused_until__lte=last)
        | Q(process_class__paused_until__lte=last)
        | Q(deadline_at__isnull=False)
        | Q(pk__in=batches.links().values("job"))
        | Q(pk__in=live.values("job"))
    )
    rows = Job.objects.filter(coming).select_related("process_class").order_by("pk")
    jobs = {job.pk: job for job in Revision.preloading(rows[: MOST_RUNS + 1]) if not job.definition.problem}
    _refuse_too_many(jobs, live.count(), now, last)
    simulation = Simulation(jobs, now, last)
    simulation.play(
        [run for run in live.defer("params", "args", "received").order_by("pk") if run.job_id in jobs]
    )
    seen = None if access.sees_all(user) else set(access.jobs(user).values_list("pk", flat=True))
    own = [run for run in simulation.runs.by_id.values() if seen is None or run.job_id in seen]
    found = [(run, simulation.causes.of(run, jobs[run.job_id])) for run in own]
    found += lost_deadlines.find(simulation, (jobs[key] for key in jobs if seen is None or key in seen), now)
    found = [(run, cause) for run, cause in found if _is_listed(run, jobs[run.job_id], first, last)]
    found.sort(key=lambda each: (each[0].started_at or each[0].due_at, each[0].pk or 0))
    expected = [_expected(simulation, run, cause, seen) for run, cause in found if not run.is_resident]
    return Forecast(expected, _notes(simulation, [run for run, _ in found]))


def _refuse_too_many(jobs: dict[int, Job], count: int, now: datetime, last: datetime) -> None:
    timetables = Timetables()
    for job in jobs.values():
        count += replace(Starts.of(job, timetables), maintenance=None).count_in(job.created_at, last)
        count += int((last - now).total_seconds() / job.definition.repeat) if job.definition.repeat else 0
        if max(count, len(jobs)) > MOST_RUNS:
            raise HorologError(TOO_MANY)


def _is_listed(run: Run, job: Job, first: datetime, last: datetime) -> bool:
    if run.started_at:
        return (run.finished_at or last) >= first
    if (deadline := starts.deadline(job.definition, run.due_at)) and run.reason != Reason.WINDOW:
        return max(deadline, run.finished_at or last) >= first
    return (run.finished_at or last) >= first and (run.role != Role.SPAN or run.reason in CROWDED_OUT)


def _expected(simulation: Simulation, run: Run, cause: Cause, seen: Collection[int] | None) -> Expected:
    job = simulation.jobs[run.job_id]
    definition = job.definition
    zone, deadline = definition.zone, starts.deadline(definition, run.due_at)
    ends_at = run.finished_at if run.state == RunState.SUCCEEDED else None
    usual = simulation.duration_of(job.pk) if run.started_at else None
    wait = run.lateness.total_seconds() if run.lateness is not None else None
    if wait == 0:
        cause = Cause()
    elif cause.job and not (seen is None or cause.job.pk in seen):
        cause = Cause(AFTER)
    in_time = bool(ends_at and ends_at <= deadline) if deadline else None
    return Expected(
        job=job.name,
        owner=job.owner_name,
        run=run.pk if run.pk and run.pk < FIRST_ID else None,
        due_at=run.due_at.astimezone(zone),
        starts_at=run.started_at and run.started_at.astimezone(zone),
        ends_at=ends_at and ends_at.astimezone(zone),
        wait=wait and round(wait, 3),
        duration=None if usual is None else round(usual.total_seconds(), 3),
        reason=str(cause),
        waits_for=cause.job.full_name if cause.job else None,
        finish_by=deadline and deadline.astimezone(zone),
        in_time=None if in_time and run.pk in simulation.uncertain else in_time,
    )


def _names(simulation: Simulation, runs: Iterable[Run]) -> str:
    names = sorted(simulation.jobs[key].full_name for key in {run.job_id for run in runs})
    more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _notes(simulation: Simulation, shown: list[Run]) -> list[str]:
    notes, queues = [], {run.queue for run in shown}
    started = (run for run in shown if run.started_at)
    untimed = (run for run in started if simulation.duration_of(run.job_id) is None)
    if names := _names(simulation, untimed):
        notes.append(f"No duration is known of {names}, which are taken to need no time.")
    if names := _names(simulation, (run for run in shown if run.pk in simulation.overdue)):
        notes.append(f"Running longer than usual: {names}. Nobody knows the end, which is taken to be now.")
    if names := ", ".join(sorted(simulation.workers.assumed & queues)):
        notes.append(f"No worker serves {names} now. One with room for every run is assumed.")
    if any(run.is_step for run in shown):
        notes.append("Of each order, only the step at which it stands is included.")
    return notes
