"""What a resident task does next: take an order, go on waiting, or end."""

from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q

from scheduling.definitions.windows import earliest_start
from scheduling.engine import claims, liveness, release, transitions
from scheduling.engine.claims import Claim
from scheduling.engine.gates import Ledger, own_verdict, why_held
from scheduling.engine.transitions import class_line, lock_line, task_line
from scheduling.models import Job, Run, RunState

UNTAKEN_FOR = timedelta(seconds=1)


def take_step(task: Claim, now: datetime) -> Claim | None:
    """Start the first order that waits for the task's job."""
    line = Run.objects.filter(state=RunState.PENDING, line=task_line(task.job.pk))
    # The claim of an earlier call may have been committed although its answer was lost.
    while line.exists() or liveness.steps_of(task.run).exists():
        with release.deciding(now) as changes:
            job = transitions.lock_job(task.job.pk)
            held = Run.objects.filter(
                state=RunState.RUNNING, job=job, finished_at=None, holder=task.holder.token
            )
            runs = {run.task_id: run for run in held}
            run = runs.get(task.run.pk) or line.order_by("placed_at", "-priority", "pk").first()
            if not run or None not in runs or _is_outdated(task, job):
                return None
            if run.state == RunState.PENDING and (verdict := own_verdict(run, job, now)):
                release.enact(changes, Ledger([job]), run, job, verdict)
                continue
            return claims.start(changes, run, job, task.holder, task.run)
    return None


def reason_to_end(task: Claim, idle_seconds: float, queues: list[str], now: datetime) -> str:
    """Why an idle task should end, or nothing. `queues` are those that its worker serves."""
    job = Job.objects.select_related("process_class").get(pk=task.job.pk)
    definition = job.definition
    if outdated := _is_outdated(task, job):
        return outdated
    if earliest_start(definition.windows, definition.zone, now) > now:
        return "The job's window closed."
    if (limit := definition.idle_limit) is not None and idle_seconds >= limit:
        tasks = Run.objects.filter(job=job, placed_at__isnull=False, state=RunState.RUNNING).order_by("pk")
        kept = tasks.values_list("pk", flat=True)[: definition.min_tasks]
        if definition.force_idle_timeout or task.run.pk not in kept:
            return f"No order came within {definition.idle_timeout}."
    return "It gave way to other work." if _is_in_the_way(job, queues, now) else ""


def _is_outdated(task: Claim, job: Job) -> str:
    if job.is_held:
        return why_held(job)[1]
    if job.revision_id != task.run.revision_id or job.retired_at or not job.resident:
        return "The job's definition changed."
    return refusal.message if (refusal := claims.lacking_grant(job)) else ""


def _is_in_the_way(job: Job, queues: list[str], now: datetime) -> bool:
    """Whether work waits for this task's class, locks or worker. Tasks with no order to do are no work."""
    lines = [class_line(job.process_class_id), *(lock_line(lock.name) for lock in job.definition.locks)]
    blocked = Q(state=RunState.PENDING, line__in=lines)
    untaken = Q(state=RunState.QUEUED, queue__in=queues, placed_at__lt=now - UNTAKEN_FOR)
    orders_wait = Exists(Run.objects.filter(job=OuterRef("job"), finished_at=None, line__startswith="task:"))
    is_work = Q(job__resident=False) | ~Q(step="") | orders_wait
    return Run.objects.filter(blocked | untaken, is_work).exclude(job=job).exists()
