"""Settles a run: records the outcome that its holder reports, and frees its slots."""

import logging
from contextlib import suppress
from dataclasses import replace

import redis

from scheduling.db import clock, timeouts
from scheduling.engine import claims
from scheduling.models import Reason, Run, RunState
from scheduling.models.outcomes import Outcome
from workers import kinds
from workers.pool.execution import Ending
from workers.pool.retrying import is_past_shutdown, retry_while_unreachable
from workers.transport import slots

logger = logging.getLogger(__name__)


def free_slots(token: str) -> None:
    with suppress(redis.RedisError):  # Beat frees what is left
        slots.free(token)


def settle(run: Run, ending: Ending) -> None:
    """Record how the run ended. Its slots go first, or the next run might find them taken."""
    if not run.resident_id:
        free_slots(run.holder)
    output = ending.output.parts() if ending.output.length else None

    def record(outcome: Outcome) -> bool:
        return retry_while_unreachable(
            lambda: claims.settle(run, outcome, ending.at, clock.now(), output), is_past_shutdown
        )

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
    """Settle what a holder that is gone had: a run, or a resident and, first, its step."""
    for run in Run.objects.running().filter(holder=token).order_by("-step"):
        message = f"{outcome.message} {kinds.abort(run)}".strip()
        claims.settle(run, replace(outcome, message=message), clock.now(), clock.now())
    free_slots(token)
