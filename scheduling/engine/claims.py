"""A worker takes a run and, later, settles it. Both are safe to repeat and to race."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from scheduling import access
from scheduling.db import sql
from scheduling.definitions import KINDS, JobDefinition
from scheduling.engine import committing, debts, endings, liveness, locking, order_steps, release
from scheduling.engine.gates import Ledger
from scheduling.engine.transitions import Holder, Transaction, Wait
from scheduling.models import Job, OrderState, Reason, Revision, Run, RunState, output
from scheduling.models.outcomes import Outcome

SEND_AGAIN = timedelta(seconds=1)
LEFT_BEHIND = Outcome(RunState.LOST, Reason.WORKER_DIED, "Its resident task ended without an outcome for it.")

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
    """Whether a message from this queue may start the run.

    One that Redis turned away counts too: a copy of its message may have had its slots.
    """
    return run.queue == queue and (run.state == RunState.QUEUED or run.reason == Reason.SLOT)


def delivered(run_id: int, queue: str) -> Delivered | None:
    """The run's job and caps, or None if the message is stale."""
    for job_id, class_id, max_processes, digest, text in sql.execute(_DELIVERED, run_id, queue):
        return Delivered(job_id, class_id, max_processes, Revision.definition(digest, text))
    return None


def claim(job_id: int, run_id: int, queue: str, holder: Holder, now: datetime) -> Claim | None:
    """Start the run if every gate still lets it pass. If not, it goes back to pending or ends."""
    with committing.transaction(now) as tx:
        job = locking.lock_job(job_id)
        ledger = Ledger([job], claiming=run_id)
        run = next((run for run in ledger.places[job_id] if run.pk == run_id), None)
        if run and run.holder == holder.token and liveness.heartbeat(run):
            return start(tx, run, job, holder)  # it was committed before, but the answer was lost
        if not run or not is_claimable(run, queue):
            return None
        verdict = ledger.verdict(run, job, now) or lacking_grant(job) or misfit(run, job)
        if verdict or queue != job.process_class.queue:
            release.apply_verdict(tx, ledger, run, job, verdict)
            return None
        return start(tx, run, job, holder)


def start(tx: Transaction, run: Run, job: Job, holder: Holder, resident: Run | None = None) -> Claim:
    """Start a run that has passed the gates."""
    tx.start(run, job, holder, resident)
    debts.after_start(tx, job, run)
    if job.definition.visible == "no":
        tx.set(job, listed=True)
    trusted = KINDS[job.kind].calls_hosts and access.is_trusted(job.owner_id)
    if not run.order_id:
        return Claim(run, job, holder, trusted)
    order = locking.lock_order(run.order_id)
    order_steps.set_state(tx, order, OrderState.RUNNING)
    return Claim(run, job, holder, trusted, order.name, order.chain.name)


def misfit(run: Run, job: Job) -> Outcome | None:
    return order_steps.misfit(locking.lock_order(run.order_id), run, job) if run.order_id else None


def lacking_grant(job: Job) -> Outcome | None:
    """The outcome for a run whose owner may not run it now."""
    refusal = access.refusal_to_run(job.owner_id, job.definition)
    return Outcome(RunState.SKIPPED, Reason.GRANT, f"It may not run: {refusal[1]}") if refusal else None


def turn_away(job_id: int, run_id: int, queue: str, slot: str, now: datetime) -> None:
    """Have a run wait because Redis has no free `slot`. If the rows disagree, Beat frees one shortly."""
    _put_back(job_id, run_id, queue, Reason.SLOT, f"Waiting for the slot {slot}.", now)


def leave_to_others(job_id: int, run_id: int, queue: str, lack: str, now: datetime) -> None:
    """Have a run be sent again, because this worker lacks its code. In a rolling deploy another has it."""
    _put_back(job_id, run_id, queue, Reason.NO_CODE, f"Waiting for a worker that has its code: {lack}", now)


def _put_back(job_id: int, run_id: int, queue: str, reason: Reason, message: str, now: datetime) -> None:
    with committing.transaction(now) as tx:
        job = locking.lock_job(job_id)
        if (run := Run.objects.filter(pk=run_id).first()) and is_claimable(run, queue):
            # One that waits for a deploy must not keep other jobs from their locks.
            wait = Wait(
                reason, message, until=now + SEND_AGAIN, keeps_place=True, awaits_locks=reason == Reason.SLOT
            )
            tx.keep_waiting(run, job, wait)


def settle(
    run: Run,
    outcome: Outcome,
    finished_at: datetime,
    now: datetime,
    printed: tuple[str, int, str] | None = None,
) -> bool:
    """End a running run with its holder's outcome. False if that was done already, perhaps by the rescuer."""
    with committing.transaction(now) as tx:
        job = locking.lock_job(run.job_id)
        if printed:
            output.store(run.pk, *printed)
        rows = sql.select(Run, "WHERE id = %s AND holder = %s", run.pk, run.holder)
        current = next((row for row in rows if row.state == RunState.RUNNING), None)
        if not current:
            return False
        if current.is_resident:
            for step in liveness.steps_of(current):
                endings.end(tx, job, step, LEFT_BEHIND)
        endings.end(tx, job, current, outcome, finished_at)
        return True
