"""What will start, wait and end in a coming span of time, and which deadlines will be kept."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q

from scheduling import access, batches, nodes
from scheduling.access.users import Viewer
from scheduling.db import clock
from scheduling.errors import HorologError
from scheduling.forecast.simulation import FIRST_ID, NO_WORKER, Rehearsal
from scheduling.models import Job, Node, Reason, Revision, Run, RunState
from scheduling.timetables import Starts, Timetables, starts

MOST_RUNS = 300_000
LONGEST = timedelta(days=32)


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
    finish_by: datetime | None
    #: None without a `finish_by`, or if a duration that it depends on is not known.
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
        | Q(pk__in=live.values("job"))
    )
    rows = Job.objects.filter(coming).select_related("process_class").order_by("pk")
    jobs = {job.pk: job for job in Revision.preloading(rows[: MOST_RUNS + 1]) if not job.definition.problem}
    _refuse_too_many(jobs, live.count(), now, last)
    rehearsal = Rehearsal(jobs, list(nodes.alive(Node.Role.WORKER).order_by("name")), now, last)
    rehearsal.play(
        [run for run in live.defer("params", "args", "received").order_by("pk") if run.job_id in jobs]
    )
    seen = jobs.keys() if access.sees_all(user) else set(access.jobs(user).values_list("pk", flat=True))
    shown = [run for run in rehearsal.runs if run.job_id in seen and (run.finished_at or last) >= first]
    unknown = {run.job_id for run in rehearsal.runs if run.started_at and not _has_duration(rehearsal, run)}
    in_doubt = unknown.union(batches.downstream(unknown).values_list("pk", flat=True))
    shown.sort(key=lambda run: (run.started_at or run.due_at, run.pk))
    expected = [_expected(rehearsal, run, run.job_id in in_doubt) for run in shown if not run.is_resident]
    return Forecast(expected, _notes(rehearsal, shown, unknown))


def _refuse_too_many(jobs: dict[int, Job], count: int, now: datetime, last: datetime) -> None:
    timetables = Timetables()
    for job in jobs.values():
        count += Starts.of(job, timetables).count_in(job.created_at, last)
        count += int((last - now).total_seconds() / job.definition.repeat) if job.definition.repeat else 0
        if max(count, len(jobs)) > MOST_RUNS:
            raise HorologError(f"More than {MOST_RUNS:,} runs are due until then. Choose an earlier end.")


def _has_duration(rehearsal: Rehearsal, run: Run) -> bool:
    return rehearsal.duration_of(rehearsal.jobs[run.job_id]) is not None


def _expected(rehearsal: Rehearsal, run: Run, is_in_doubt: bool) -> Expected:
    job = rehearsal.jobs[run.job_id]
    zone, deadline = job.definition.zone, starts.deadline(job.definition, run.due_at)
    ends_at = run.finished_at if run.state == RunState.SUCCEEDED else None
    usual = rehearsal.duration_of(job) if run.started_at else None
    wait = run.lateness.total_seconds() if run.lateness is not None else None
    reason = rehearsal.waits.get(run.pk, "") if run.started_at else run.reason
    in_time = bool(ends_at and ends_at <= deadline) if deadline else None
    return Expected(
        job=job.name,
        owner=job.owner_name,
        run=run.pk if run.pk < FIRST_ID else None,
        due_at=run.due_at.astimezone(zone),
        starts_at=run.started_at and run.started_at.astimezone(zone),
        ends_at=ends_at and ends_at.astimezone(zone),
        wait=wait and round(wait, 3),
        duration=None if usual is None else round(usual.total_seconds(), 3),
        reason="" if wait == 0 else _in_words(reason),
        finish_by=deadline and deadline.astimezone(zone),
        in_time=None if in_time and is_in_doubt else in_time,
    )


def _in_words(reason: str) -> str:
    return "Every worker is busy" if reason == NO_WORKER else reason and Reason(reason).label


def _notes(rehearsal: Rehearsal, shown: list[Run], unknown: set[int]) -> list[str]:
    jobs, notes = rehearsal.jobs, []
    if names := sorted({jobs[run.job_id].full_name for run in shown if run.job_id in unknown}):
        more = f" and {len(names) - 10:,} more" if names[10:] else ""
        notes.append(
            f"No duration is known of {', '.join(names[:10])}{more}, which are taken to need no time."
        )
    if queues := sorted(rehearsal.unserved & {run.queue for run in shown}):
        notes.append(f"No worker serves {', '.join(queues)} now. One with room for every run is assumed.")
    if any(run.is_step for run in shown):
        notes.append("Of each order, only the step at which it stands is included.")
    return notes
