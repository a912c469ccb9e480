"""How the installation is doing, and what needs a person.

The number of queries is fixed. Each reads live or troubled rows through a partial index, never the history.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Now
from django.utils import timezone

from scheduling import access, conf
from scheduling.models import Alert, Job, JobState, Node, Order, OrderState, ProcessClass, Run, RunState
from scheduling.models.outbox import OutboxState
from scheduling.models.states import CUT_SHORT, FAILURES
from scheduling.monitoring import nodes

MOST_LISTED = 50
MOST_COUNTED = 100_000
LOST_RECENTLY = timedelta(days=1)


class Trouble(StrEnum):
    NO_BEAT = "no_beat"
    NO_WORKER = "no_worker"
    STOPPED = "stopped"
    OVERDUE = "overdue"
    LOST = "lost"
    SUSPENDED = "suspended"


@dataclass(frozen=True)
class Concern:
    """Something that needs a person. `name` is a job's, an order's or a queue's."""

    kind: Trouble
    name: str
    message: str
    job_id: int | None = None
    run_id: int | None = None
    order_id: int | None = None


@dataclass(frozen=True)
class Queue:
    name: str
    queued: int
    workers: int


@dataclass(frozen=True)
class Survey:
    """`concerns` has up to `MOST_LISTED` of each kind, and `counts` says how many there are."""

    beats: list[Node]
    workers: list[Node]
    #: How long ago any Beat last reported; None if no Beat is known.
    beat_age: timedelta | None
    queues: list[Queue]
    pending: int
    queued: int
    running: int
    #: Alerts whose delivery has failed so far, and is still being tried.
    undelivered: int
    concerns: list[Concern]
    counts: dict[Trouble, int]

    @property
    def backlog(self) -> int:
        return self.pending + self.queued

    @property
    def stranded(self) -> int:
        """How many runs wait on queues that no worker serves."""
        return sum(queue.queued for queue in self.queues if not queue.workers)


def survey(user: Any = None) -> Survey:
    """Beats and workers are everyone's; the rest is what this user may see."""
    now, runs = timezone.now(), _runs(user)
    beats, workers = (list(nodes.alive(role).order_by("name", "pk")) for role in Node.Role)
    age, queues = _beat_age(), _queues(user, workers)
    served = {queue.name for queue in queues if queue.workers}
    unserved = [_no_worker(queue) for queue in queues if not queue.workers]
    alerts = access.of_jobs(Alert.objects.all(), user, "incident__job")
    found = {
        Trouble.NO_BEAT: (0, []) if beats else (1, [_no_beat(age)]),
        Trouble.NO_WORKER: (len(unserved), unserved[:MOST_LISTED]),
        Trouble.STOPPED: _stopped(user),
        Trouble.OVERDUE: (overdue_count(now, user), overdue(now, served, user)),
        Trouble.LOST: _lost(now, user),
        Trouble.SUSPENDED: _suspended(user),
    }
    return Survey(
        beats=beats,
        workers=workers,
        beat_age=age,
        queues=queues,
        pending=_count(runs.filter(state=RunState.PENDING)),
        queued=sum(queue.queued for queue in queues),
        running=_count(runs.filter(state=RunState.RUNNING)),
        undelivered=_count(alerts.filter(state=OutboxState.PENDING).exclude(last_error="")),
        concerns=[concern for _, concerns in found.values() for concern in concerns],
        counts={kind: count for kind, (count, _) in found.items()},
    )


def unplanned(now: datetime, user: Any = None) -> QuerySet[Job]:
    """Jobs whose due time is well past, and no Beat has turned it into a run."""
    active = access.jobs(user).filter(state=JobState.ACTIVE, process_class__paused=False)
    limit = _overdue_before(now)
    return active.filter(Q(next_due_at__lt=limit) | Q(wake_at__lt=limit))


def untaken(now: datetime, user: Any = None) -> QuerySet[Run]:
    """Runs that passed every cap, lock and window long ago, and that no worker has taken."""
    return _runs(user).filter(state=RunState.QUEUED, sent_at__lt=_overdue_before(now))


def overdue_count(now: datetime, user: Any = None) -> int:
    return _count(unplanned(now, user).values("pk").union(untaken(now, user).values("job")))


def overdue(now: datetime, served: set[str], user: Any = None) -> list[Concern]:
    found = {job.pk: unplanned_concern(job) for job in unplanned(now, user)[:MOST_LISTED]}
    for run in untaken(now, user).select_related("job")[:MOST_LISTED]:
        found.setdefault(run.job_id, untaken_concern(run, served))
    return list(found.values())[:MOST_LISTED]


def unplanned_concern(job: Job) -> Concern:
    due = min(filter(None, (job.next_due_at, job.wake_at)))
    message = f"It was due at {_written(due)}, and no Beat has planned it."
    return Concern(Trouble.OVERDUE, job.name, message, job.pk)


def untaken_concern(run: Run, served: set[str]) -> Concern:
    cause = "a free worker" if run.queue in served else f"a worker: none serves the queue {run.queue}"
    message = f"Run {run.pk}, due at {_written(run.due_at)}, still waits for {cause}."
    return Concern(Trouble.OVERDUE, run.job.name, message, run.job_id, run.pk)


def _runs(user: Any) -> QuerySet[Run]:
    """The rows of `access.runs`, asked so that SQLite starts from a partial index, not from the jobs."""
    if access.sees_all(user):
        return Run.objects.all()
    return Run.objects.filter(Exists(access.jobs(user).filter(pk=OuterRef("job"))))


def _overdue_before(now: datetime) -> datetime:
    return now - timedelta(seconds=conf.number("HOROLOG_OVERDUE_SECONDS", 300))


def _beat_age() -> timedelta | None:
    beats = Node.objects.filter(role=Node.Role.BEAT).order_by("-seen_at")
    age: timedelta | None = beats.annotate(age=Now() - F("seen_at")).values_list("age", flat=True).first()
    return age


def _no_beat(age: timedelta | None) -> Concern:
    state = "is running" if age is None else f"has reported for {age.total_seconds():,.0f} s"
    return Concern(Trouble.NO_BEAT, "Beat", f"No Beat {state}, so no due time is run.")


def _queues(user: Any, workers: list[Node]) -> list[Queue]:
    """Those that have work or active jobs."""
    waiting = _runs(user).filter(state=RunState.QUEUED)
    queued = dict(waiting.values_list("queue").annotate(Count("pk")))
    active = access.jobs(user).filter(process_class=OuterRef("pk"), state=JobState.ACTIVE)
    in_use = ProcessClass.objects.filter(Exists(active), paused=False).values_list("queue", flat=True)
    return [
        Queue(name, queued.get(name, 0), sum(name in worker.queues for worker in workers))
        for name in sorted({*queued, *in_use})
    ]


def _no_worker(queue: Queue) -> Concern:
    needs = f"{queue.queued:,} waiting run(s)" if queue.queued else "active jobs"
    return Concern(Trouble.NO_WORKER, queue.name, f"No worker serves this queue, which has {needs}.")


def _stopped(user: Any) -> tuple[int, list[Concern]]:
    # SQLite uses a partial index only if the query repeats the index's condition.
    jobs = access.jobs(user).exclude(state=JobState.ACTIVE).filter(state=JobState.STOPPED)
    return _count(jobs), [
        Concern(Trouble.STOPPED, job.name, f"It was stopped: {job.reason}", job.pk)
        for job in jobs.order_by("name")[:MOST_LISTED]
    ]


def _lost(now: datetime, user: Any) -> tuple[int, list[Concern]]:
    """A later success of the job settles the matter."""
    runs = _runs(user).filter(state=RunState.LOST, finished_at__gt=now - LOST_RECENTLY)
    runs = runs.filter(job__retired_at=None).exclude(job__last_success_at__gt=F("finished_at"))
    return _count(runs), [
        Concern(Trouble.LOST, run.job.name, f"Run {run.pk} was lost. {run.message}", run.job_id, run.pk)
        for run in runs.select_related("job").order_by("-finished_at")[:MOST_LISTED]
    ]


def _suspended(user: Any) -> tuple[int, list[Concern]]:
    """An order that a person suspended needs nobody else."""
    last_outcome = Run.objects.filter(order=OuterRef("pk")).order_by("-pk").values("state")[:1]
    orders: QuerySet[Order] = access.orders(user).filter(state=OrderState.SUSPENDED)
    orders = orders.alias(outcome=Subquery(last_outcome)).filter(outcome__in=(*FAILURES, *CUT_SHORT))
    return _count(orders), [
        Concern(Trouble.SUSPENDED, f"{order.chain.name}/{order.name}", order.reason, order_id=order.pk)
        for order in orders.select_related("chain").order_by("-changed_at")[:MOST_LISTED]
    ]


def _count(rows: QuerySet[Any, Any]) -> int:
    return rows[:MOST_COUNTED].count()


def _written(instant: datetime) -> str:
    return timezone.localtime(instant).isoformat(" ", "seconds")
