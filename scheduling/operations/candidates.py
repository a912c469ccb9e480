"""The runs that a backfill or `--downstream` would add, and why it would leave some out."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from graphlib import TopologicalSorter
from itertools import takewhile
from typing import Any

from django.db.models import Q

from scheduling import access, batches
from scheduling.db import sql
from scheduling.engine.core import locking
from scheduling.engine.core.transitions import Transaction
from scheduling.errors import HorologError
from scheduling.models import Job, Revision, Run, RunState
from scheduling.models.states import WAITING
from scheduling.timetables import INSTANT, Timetables

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Candidate:
    """`left_out` says why the due time would not be run; it is empty if it would."""

    job: Job
    due_at: datetime
    left_out: str = ""


def of_due_times(job: Job, times: Sequence[datetime], again: bool) -> list[Candidate]:
    """Those that have succeeded are left out, unless they are to run `again`."""
    states = _states(job, times)
    return [Candidate(job, due, _left_out(job, due, states[due], again)) for due in times]


def lock(job: Job, downstream: bool) -> dict[int, Job]:
    """Lock the job and, with `downstream`, all that comes after it."""
    others = batches.downstream([job.pk]).values_list("pk", flat=True) if downstream else ()
    return locking.lock_jobs_by_id({job.pk, *others})


def downstream_of(first: Sequence[Candidate], user: Any, now: datetime) -> list[Candidate]:
    """What comes after these due times of one job, each job after those before it.

    A due time runs if a run before it does, or if it has not succeeded.
    """
    root, timetables = first[0].job, Timetables()
    reached = access.of_jobs(batches.downstream([root.pk]), user, "pk").select_related("process_class")
    jobs = {job.pk: job for job in Revision.preloading(reached)}
    before = defaultdict(set)
    for job_id, target_id in (
        batches.links().filter(job__in=sql.among(jobs.keys())).values_list("job", "target")
    ):
        before[job_id].add(target_id)
    found, count = {root.pk: list(first)}, 0
    for key in (key for key in TopologicalSorter(before).static_order() if key in jobs):
        causes = [each for target in before[key] for each in found.get(target, ())]
        found[key] = _following(jobs[key], causes, timetables, now)
        if (count := count + len(found[key])) > MOST_RUNS:
            raise HorologError(f"More than {MOST_RUNS:,} runs come after that. Take fewer due times at once.")
    return [each for key, listed in found.items() if key != root.pk for each in listed]


def add(tx: Transaction, candidates: Iterable[Candidate], trigger: str, **values: Any) -> None:
    """Add the runs that are not left out, in this order. Their jobs are locked."""
    for each in candidates:
        if not each.left_out:
            tx.create(each.job, trigger, each.due_at, **values)


def counts(candidates: Iterable[Candidate]) -> Counter[Job]:
    """How many runs each job gets."""
    return Counter(each.job for each in candidates if not each.left_out)


def _following(job: Job, causes: list[Candidate], timetables: Timetables, now: datetime) -> list[Candidate]:
    is_redone: dict[datetime, bool] = defaultdict(bool)
    if problem := timetables.problem(job.definition):
        return [Candidate(job, each.due_at, problem) for each in causes[:1]]
    for cause in (each for each in causes if not each.job.is_inactive or not each.left_out):
        for due in _dependent_due_times(job, cause, timetables, now):
            is_redone[due] |= not cause.left_out
            if len(is_redone) > MOST_RUNS:
                break
    times = sorted(is_redone)
    if job.is_inactive:
        return [Candidate(job, due, f"it is {job.state if not job.is_paused else 'paused'}") for due in times]
    if not job.definition.schedule and Run.objects.unreleased(job).exists():
        return [Candidate(job, due, "it is waiting already") for due in times]
    states = _states(job, times)
    for due in (due for due in times if is_redone[due]):
        states[due].discard(RunState.RUNNING)  # that run has the old values
    return [Candidate(job, due, _left_out(job, due, states[due], is_redone[due])) for due in times]


def _dependent_due_times(
    job: Job, cause: Candidate, timetables: Timetables, now: datetime
) -> Iterator[datetime]:
    """The job's past due times that wait for this due time of a job before it."""
    if job.written.borrows_timing:
        yield cause.due_at
        return
    following = timetables.of(cause.job.definition).next_after(cause.due_at)
    last = min(now, following - INSTANT) if following else now
    yield from takewhile(last.__ge__, timetables.of(job.definition).after(cause.due_at - INSTANT))


def _states(job: Job, times: Sequence[datetime]) -> dict[datetime, set[str]]:
    """The states of each due time's records. The times are in order."""
    states: dict[datetime, set[str]] = {due: set() for due in times}
    if not times:
        return states
    reaching = Q(last_due_at__gte=times[0]) | Q(due_at__gte=times[0])
    runs = Run.objects.filter(reaching, job=job, due_at__lte=times[-1], misdated=False)
    for begin, end, state in runs.values_list("due_at", "last_due_at", "state"):
        for due in times[bisect_right(times, begin - INSTANT) : bisect_right(times, end or begin)]:
            states[due].add(state)
    return states


def _left_out(job: Job, due: datetime, states: set[str], again: bool) -> str:
    if not states.isdisjoint((*WAITING, RunState.RUNNING)):
        return "it is waiting or running"
    if again:
        return ""
    if RunState.SUCCEEDED in states:
        return "it succeeded"
    is_pruned = job.pruned_until and due <= job.pruned_until
    return "it may have succeeded: runs that old were pruned" if is_pruned else ""
