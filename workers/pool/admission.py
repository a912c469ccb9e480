"""Admits a delivered run and settles it. Both wait out an outage of the database."""

import logging
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import redis
from django.utils import timezone

from scheduling import conf
from scheduling.db import timeouts
from scheduling.engine import claims, liveness
from scheduling.engine.claims import Claim, Delivered
from scheduling.engine.transitions import Holder
from scheduling.models import Reason, Run, RunState
from scheduling.models.outcomes import Outcome
from workers import kinds, shutdown
from workers.pool.execution import Ending
from workers.transport import slots

T = TypeVar("T")

RETRY_SECONDS = 0.5

logger = logging.getLogger(__name__)


def admit(run_id: int, queue: str, celery_id: str, guard_pid: int) -> Claim | None:
    """Take all the run's slots and its row, or nothing."""
    holder = Holder(uuid.uuid4().hex, socket.gethostname(), guard_pid, celery_id)
    run = persist(lambda: claims.delivered(run_id, queue), shutdown.has_begun)
    if not run or shutdown.has_begun():
        return None
    claim = None
    try:
        if full := _take_slots(holder, run):
            claims.turn_away(run.job_id, run_id, queue, full, timezone.now())
        else:
            claim = _claim(run.job_id, run_id, queue, holder)
    finally:
        if not claim:
            free_slots(holder.token)
    return claim


def _claim(job_id: int, run_id: int, queue: str, holder: Holder) -> Claim | None:
    """The lease counts from before the commit. If an outage held that up, claiming again renews it."""

    def attempt() -> Claim | None:
        return persist(lambda: claims.claim(job_id, run_id, queue, holder, timezone.now()), _is_overdue)

    claim = attempt()
    return attempt() if claim and time.monotonic() - claim.made_at > conf.lease_seconds() / 4 else claim


def _take_slots(holder: Holder, run: Delivered) -> str | None:
    """Without Redis the claim decides alone, as it has the last word anyway."""
    try:
        return slots.take(holder.token, slots.needed_by(run))
    except redis.RedisError:
        return None


def free_slots(token: str) -> None:
    with suppress(redis.RedisError):  # Beat frees what is left
        slots.free(token)


def settle(run: Run, ending: Ending) -> None:
    """Slots are freed first, or the next run might find them taken; the row still keeps the cap."""
    if not run.task_id:
        free_slots(run.holder)
    output = ending.output.parts() if ending.output.length else None

    def record(outcome: Outcome) -> bool:
        return persist(lambda: claims.settle(run, outcome, ending.at, timezone.now(), output), _is_overdue)

    try:
        recorded = record(ending.outcome)
    except timeouts.UNREACHABLE:
        raise
    except Exception as error:
        logger.exception("outcome_unstorable run=%s", run.pk)
        message = f"It ended as {ending.outcome.state}, but its results could not be stored: {error}"
        recorded = record(Outcome(RunState.FAILED, Reason.EXCEPTION, message, ending.outcome.exit_code))
    if not recorded:
        logger.warning("run_settled_already run=%s outcome=%s", run.pk, ending.outcome.state)


def settle_abandoned(token: str, outcome: Outcome) -> None:
    """Settle what a holder that is gone had: a run, or a resident task and, first, its step."""
    for run in liveness.running().filter(holder=token).order_by("-step"):
        message = f"{outcome.message} {kinds.abort(run)}".strip()
        claims.settle(run, replace(outcome, message=message), timezone.now(), timezone.now())
    free_slots(token)


def persist(call: Callable[[], T], give_up: Callable[[], bool]) -> T:
    """Repeat an idempotent call until the database answers."""
    while True:
        try:
            with timeouts.recovering():
                return call()
        except timeouts.UNREACHABLE as error:
            if give_up():
                raise
            logger.warning("database_unreachable error=%s", " ".join(str(error).split()))
            time.sleep(RETRY_SECONDS)


def _is_overdue() -> bool:
    left = shutdown.seconds_left()
    return left is not None and left < -conf.kill_grace_seconds()
