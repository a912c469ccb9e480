"""Finds the jobs that are behind: they have owed work for too long, whatever the cause.

Work that is slow but under way counts only once a later due time has come and twice the job's longest recent
success has passed. It is under way while it runs, waits for a retry, or waits in a line that moves.
"""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache

from django.db.models import Exists, Min, OuterRef, Q, QuerySet

from scheduling import conf, nodes
from scheduling.db.timeouts import UNREACHABLE
from scheduling.definitions import JobDefinition, OrderDefinition
from scheduling.engine.after.upstream import Upstreams
from scheduling.models import (
    Incident,
    Job,
    JobState,
    Line,
    Maintenance,
    Node,
    Reason,
    Revision,
    Role,
    Run,
    RunState,
)
from scheduling.models.states import EXCUSES
from scheduling.timetables import Timetables

RECENT_RUNS = 50
MOST_HOLDERS = 200

logger = logging.getLogger(__name__)


def suspects(now: datetime) -> QuerySet[Job]:
    """The jobs that have owed work for longer than the grace, and of which nobody knows yet.

    A due time or a timer that no Beat has seen to counts as owed. Maintenance excuses all.
    """
    limit = now - timedelta(seconds=conf.overdue_seconds())
    if Maintenance.objects.filter(Q(ends_at=None) | Q(ends_at__gte=limit), begins_at__lte=now).exists():
        return Job.objects.none()
    active = Job.objects.filter(state=JobState.ACTIVE, process_class__paused=False).values("pk")
    late = (
        Job.objects.filter(owed_since__lt=limit)
        .values("pk")
        .union(
            active.filter(next_due_at__lt=limit),
            active.filter(wake_at__lt=limit),
            Run.objects.filter(check_at__lt=limit, job__in=active).values("job"),
            all=True,
        )
    )
    is_known = Q(acknowledged_at=None) | Q(muted=True, kind=Incident.Kind.BEHIND)
    known = Incident.objects.open().filter(is_known, job=OuterRef("pk"))
    jobs = Job.objects.filter(pk__in=late, retired_at=None).exclude(state=JobState.STOPPED)
    return jobs.exclude(Exists(known)).prefetch_related("process_class")


def jobs_among(suspected: QuerySet[Job], now: datetime) -> Iterator[Job]:
    """Those of the suspects that are behind."""
    judge = _Judge(now)
    return filter(judge.finds_behind, Revision.preloading(suspected))


def owed_since(job: Job, now: datetime) -> datetime:
    return min(filter(None, (job.owed_since, job.next_due_at, job.wake_at, now)))


def _is_told_alike(job: Job, other: Job) -> bool:
    return (job.owner_id, set(job.definition.alert)) == (other.owner_id, set(other.definition.alert))


class _Judge:
    """Judges at one instant, so it asks about each line, queue and job only once."""

    def __init__(self, now: datetime) -> None:
        self.now, self.grace = now, timedelta(seconds=conf.overdue_seconds())
        self.timetables, self.upstreams = Timetables(), Upstreams()
        self.lines: dict[Line, bool] = {}
        self.queue_moves = cache(self._queue_moves)
        self.allowance = cache(self._allowance)

    def finds_behind(self, job: Job) -> bool:
        """Judge a suspect. One that cannot be judged counts as behind, and holds up no other."""
        try:
            return self.is_behind(job)
        except UNREACHABLE:
            raise
        except Exception:
            logger.exception("judging_failed job_id=%s", job.pk)
            return True

    def is_behind(self, job: Job) -> bool:
        live = Run.objects.due().filter(job=job).exclude(reason__in=EXCUSES)
        held_up = self._held_up(job) if job.definition.after else []
        if not all(self._is_accounted_for(run, job) for run in held_up):
            return True
        live = live.exclude(reason=Reason.AFTER)
        if held_up and not live.exists():
            return False
        ways = live.values_list("state", "reason", "line", "queue").annotate(Min("due_at"))
        under_way: list[datetime] = []
        stuck: list[datetime] = []
        for state, reason, line, queue, due_at in ways:
            moves = state == RunState.RUNNING or reason == Reason.RETRY or self._moves(state, line, queue)
            (under_way if moves else stuck).append(due_at)
        if not under_way or any(due_at < self.now - self.grace for due_at in stuck):
            return True
        if job.min_tasks and not job.definition.order and live.count() < job.min_tasks:
            return True
        since = owed_since(job, self.now)
        if job.definition.after:  # the time that it waited for others was theirs
            since = max(since, live.aggregate(at=Min("placed_at"))["at"] or since)
        return self.now - since > self.allowance(job.pk) and self._is_due_again(job, since)

    def _held_up(self, job: Job) -> list[Run]:
        """The runs that wait for other jobs, and that no later one has overtaken."""
        succeeded = (
            Run.objects.filter(job=job, state=RunState.SUCCEEDED).order_by("-pk").values_list("pk", flat=True)
        )
        waiting = Run.objects.due().filter(job=job, reason=Reason.AFTER, pk__gt=succeeded.first() or 0)
        return list(waiting.order_by("due_at")[:MOST_HOLDERS])

    def _is_accounted_for(self, run: Run, job: Job) -> bool:
        """Whether what the run waits for goes on, was excused, or is known to the same people."""
        if not (way := self.upstreams.trace(run, job)):
            return False
        if way[1:] and way[0].job and _is_told_alike(job, way[0].job):
            return True
        if not (cause := way[-1]).job:
            return False
        is_known = Q(acknowledged_at=None) | Q(muted=True)
        if cause.job.alerted and Incident.objects.open().filter(is_known, key=f"job:{cause.job.pk}").exists():
            return _is_told_alike(job, cause.job)
        return cause.is_live or bool(cause.record and cause.record.reason in EXCUSES)

    def _is_due_again(self, job: Job, since: datetime) -> bool:
        """Whether a later due time has come: of its schedule, of `repeat`, or of an order that is at it."""
        definition = job.definition
        if definition.repeat and since + timedelta(seconds=definition.repeat) <= self.now:
            return True
        steps = Run.objects.due().filter(job=job, order__keys__has_key="schedule", due_at__lte=self.now)
        orders = [run.order for run in steps.select_related("order")[:MOST_HOLDERS] if run.order]
        timings: list[tuple[JobDefinition | OrderDefinition, datetime]] = [
            (order.definition, order.due_at) for order in orders
        ]
        if not definition.runs_once:
            timings.append((definition, since))
        for timing, after in timings:
            due = not self.timetables.problem(timing) and self.timetables.of(timing).next_after(after)
            if due and due <= self.now:
                return True
        return False

    def _allowance(self, job_id: int) -> timedelta:
        """How long a healthy run of the job may take."""
        recent = (
            Run.objects.filter(job=job_id).order_by("-pk").filter(state=RunState.SUCCEEDED, misdated=False)
        )
        times = recent.exclude(role=Role.RESIDENT).values_list("started_at", "finished_at")[:RECENT_RUNS]
        longest = max((end - begin for begin, end in times if begin and end), default=timedelta())
        return max(self.grace, 2 * longest)

    def _moves(self, state: str, line: str, queue: str) -> bool:
        """Whether what a waiting run waits in is moving."""
        if state == RunState.QUEUED:
            return self.queue_moves(queue)
        return bool(line) and self._line_moves(Line(line))

    def _line_moves(self, line: Line) -> bool:
        if line not in self.lines:
            self.lines[line] = False  # lines may wait for each other
            self.lines[line] = any(map(self._will_make_room, Run.objects.ahead_of(line)[:MOST_HOLDERS]))
        return self.lines[line]

    def _will_make_room(self, run: Run) -> bool:
        if run.started_at:
            return self.now - run.started_at <= self.allowance(run.job_id)
        if run.reason == Reason.RETRY and run.not_before:
            return run.not_before - self.now <= self.grace
        return self._moves(run.state, run.line, run.queue)

    def _queue_moves(self, queue: str) -> bool:
        """It does if a run has lately left it, or if all its workers are busy and some of that is healthy."""
        workers = [worker for worker in nodes.alive(Node.Role.WORKER) if queue in worker.queues]
        if not workers:
            return False
        since = self.now - self.grace
        for runs in (Run.objects.running(), Run.objects.filter(finished_at__gt=since)):
            if runs.filter(queue=queue, started_at__gt=since).exists():
                return True
        served = {name for worker in workers for name in worker.queues}
        busy = list(Run.objects.running().filter(queue__in=served, resident_id=None))
        is_full = len(busy) >= sum(worker.concurrency for worker in workers)
        return is_full and any(map(self._will_make_room, busy))
