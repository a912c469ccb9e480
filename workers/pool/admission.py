"""Admits a delivered run: it takes the run's slots in Redis, and then claims its row."""

import socket
import time
import uuid

import redis

from scheduling import conf
from scheduling.db import clock
from scheduling.engine import claims
from scheduling.engine.claims import Claim, Delivered
from scheduling.engine.transitions import Holder
from workers import kinds, shutdown
from workers.pool.retrying import is_past_shutdown, retry_while_unreachable
from workers.pool.settlement import free_slots
from workers.transport import slots


def admit(run_id: int, queue: str, celery_id: str, guard_pid: int) -> Claim | None:
    """Take all the run's slots and its row, or nothing."""
    holder = Holder(uuid.uuid4().hex, socket.gethostname(), guard_pid, celery_id)
    run = retry_while_unreachable(lambda: claims.delivered(run_id, queue), shutdown.has_begun)
    if not run or shutdown.has_begun():
        return None
    if lack := kinds.lack(run.definition):
        claims.leave_to_others(run.job_id, run_id, queue, f"on {holder.host}, {lack}", clock.now())
        return None
    claim = None
    try:
        if full := _take_slots(holder, run):
            claims.turn_away(run.job_id, run_id, queue, full, clock.now())
        else:
            claim = _claim(run.job_id, run_id, queue, holder)
    finally:
        if not claim:
            free_slots(holder.token)
    return claim


def _claim(job_id: int, run_id: int, queue: str, holder: Holder) -> Claim | None:
    """Claim the run. Its lease counts from before the commit, so claim again if an outage held that up."""

    def attempt() -> Claim | None:
        return retry_while_unreachable(
            lambda: claims.claim(job_id, run_id, queue, holder, clock.now()), is_past_shutdown
        )

    claim = attempt()
    return attempt() if claim and time.monotonic() - claim.made_at > conf.lease_seconds() / 4 else claim


def _take_slots(holder: Holder, run: Delivered) -> str | None:
    """Take the slots, or name one that is full. Without Redis the claim decides alone."""
    try:
        return slots.take(holder.token, slots.needed_by(run))
    except redis.RedisError:
        return None
