"""A worker takes a run and, later, settles it. Both are safe to repeat and to race."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from scheduling import access
from scheduling.db import sql
from scheduling.definitions import JobDefinition
from scheduling.engine import endings, liveness, order_steps, release, transitions
from scheduling.engine.gates import Ledger
from scheduling.engine.transitions import Hold, Holder, Transitions
from scheduling.models import Job, OrderState, Reason, Revision, Run, RunState, output
from scheduling.models.outcomes import Outcome

SLOT_RETRY = timedelta(seconds=1)
LEFT_BEHIND = Outcome(RunState.LOST, Reason.WORKER_DIED, "Its task ended without an outcome for it.")

_DELIVERED = """SELECT job.id, class.id, class.max_processes, revision.digest, revision.text
    FROM scheduling_run run
    JOIN scheduling_job job ON job.id = run.job_id
    JOIN scheduling_processclass class ON class.id = job.process_class_id
    JOIN scheduling_revision revision ON revision.digest = job.revision_id
    WHERE run.id = %s AND run.queue = %s AND run.state IN ('queued', 'pending')"""


class Delivered(NamedTuple):
    """What a worker must know of a run in order to take its slots."""

    job_id: int
    class_id: int
    max_processes: int | None
    definition: JobDefinition


@dataclass(frozen=True)
class Claim:
    run: Run
    job: Job
    holder: Holder
    trusted: bool
    order_id: str | None = None
    chain: str | None = None
    #: On the monotonic clock, and before the commit: the rescuer's count of silence cannot begin earlier.
    made_at: float = field(default_factory=time.monotonic)


def is_claimable(run: Run, queue: str) -> bool:
    """A run that Redis turned away still is: a copy of its message may have held its slots."""
    return run.queue == queue and (run.state == RunState.QUEUED or run.reason == Reason.SLOT)


def delivered(run_id: int, queue: str) -> Delivered | None:
    """Unless the message is stale."""
    for job_id, class_id, max_processes, digest, text in sql.execute(_DELIVERED, run_id, queue):
        return Delivered(job_id, class_id, max_processes, Revision.definition(digest, text))
    return None


def claim(job_id: int, run_id: int, queue: str, holder: Holder, now: datetime) -> Claim | None:
    """Start the run if every gate still lets it pass. If not, it goes back to pending or ends."""
    with release.deciding(now) as changes:
        job = transitions.lock_job(job_id)
        ledger = Ledger([job], claiming=run_id)
        run = next((run for run in ledger.places[job_id] if run.pk == run_id), None)
        if run and run.holder == holder.token and liveness.beat(run):
            return start(changes, run, job, holder)  # it was committed before, but the answer was lost
        if not run or not is_claimable(run, queue):
            return None
        verdict = ledger.verdict(run, job, now) or lacking_grant(job)
        if verdict or queue != job.process_class.queue:
            release.enact(changes, ledger, run, job, verdict)
            return None
        return start(changes, run, job, holder)


def start(changes: Transitions, run: Run, job: Job, holder: Holder, task: Run | None = None) -> Claim:
    changes.start(run, job, holder, task)
    if job.definition.visible == "no":
        changes.set(job, listed=True)
    trusted = job.kind == "http" and access.is_trusted(job.owner_id)
    if not run.order_id:
        return Claim(run, job, holder, trusted)
    order = order_steps.lock_order(run.order_id)
    order_steps.set_state(changes, order, OrderState.RUNNING)
    return Claim(run, job, holder, trusted, order.name, order.chain.name)


def lacking_grant(job: Job) -> Outcome | None:
    refusal = access.refusal_to_run(job.owner_id, job.definition)
    return Outcome(RunState.SKIPPED, Reason.GRANT, f"It may not run: {refusal[1]}") if refusal else None


def turn_away(job_id: int, run_id: int, queue: str, slot: str, now: datetime) -> None:
    """Redis has no free `slot`. If the rows disagree it has leaked one, which Beat frees shortly."""
    with transitions.begin(now) as changes:
        job = transitions.lock_job(job_id)
        if (run := Run.objects.filter(pk=run_id).first()) and is_claimable(run, queue):
            message = f"Waiting for the slot {slot}."
            hold = Hold(Reason.SLOT, message, until=now + SLOT_RETRY, keeps_place=True, awaits_locks=True)
            changes.hold(run, job, hold)


def settle(
    run: Run,
    outcome: Outcome,
    finished_at: datetime,
    now: datetime,
    printed: tuple[str, int, str] | None = None,
) -> bool:
    """Record how a run ended. False if that was done already, by its holder or by the rescuer."""
    with release.deciding(now) as changes:
        job = transitions.lock_job(run.job_id)
        if printed:
            output.store(run.pk, *printed)
        for current in sql.select(Run, "WHERE id = %s AND holder = %s", run.pk, run.holder):
            if current.state == RunState.RUNNING:
                for step in liveness.steps_of(current) if current.is_resident_task else ():
                    endings.conclude(changes, job, step, LEFT_BEHIND)
                endings.conclude(changes, job, current, outcome, finished_at)
                return True
        return False
