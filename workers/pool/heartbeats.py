"""A holder's heartbeats. Each store has its own thread, so that a frozen one does not silence the other."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from scheduling import conf
from scheduling.engine import liveness
from scheduling.engine.claims import Claim
from scheduling.models import output
from workers import background
from workers.background import delaying_forks, logging_failures
from workers.protocol.capture import Capture
from workers.protocol.expiry import Expiry
from workers.transport import slots

#: The job is killed after this share of the lease, so that it is gone before the rescuer may act.
SAFE_SHARE = 0.75


@dataclass
class Lease:
    """What the heartbeats carry: a cancel from the database, and output to it."""

    claim: Claim
    expiry: Expiry
    written_at: float
    cancelled: tuple[int, str] | None = None
    unsaved: tuple[int, Capture] | None = None

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() >= self.expiry.at


class Heartbeats:
    def __init__(self, expiry: Expiry) -> None:
        self._expiry, self._seconds = expiry, conf.lease_seconds()
        self._lease: Lease | None = None
        self._changing = threading.Lock()
        background.thread(
            "database_heartbeat", lambda: self._repeat("database_heartbeat", self._tell_database)
        )
        background.thread("redis_heartbeat", lambda: self._repeat("redis_heartbeat", self._tell_redis))

    def begin(self, claim: Claim) -> Lease:
        with self._changing:
            self._expiry.at = claim.made_at + self._seconds * SAFE_SHARE
            self._lease = Lease(claim, self._expiry, claim.made_at)
            return self._lease

    def end(self) -> None:
        self._lease = None

    def _repeat(self, name: str, pulse: Callable[[Lease], None]) -> None:
        pause = min(0.5, self._seconds / 10)
        while True:
            time.sleep(pause)
            if (lease := self._lease) and time.monotonic() - lease.claim.made_at > pause / 2:
                with logging_failures(name):
                    pulse(lease)

    def _heard(self, lease: Lease, sent_at: float | None) -> None:
        """Extend the lease, or with `None` end it. One that has run out never comes back."""
        with self._changing:
            if lease is self._lease and not lease.has_run_out:
                self._expiry.at = max(self._expiry.at, sent_at + self._seconds * SAFE_SHARE) if sent_at else 0

    def _tell_redis(self, lease: Lease) -> None:
        sent_at = time.monotonic()
        slots.heartbeat(lease.claim.holder.token)
        self._heard(lease, sent_at)

    def _tell_database(self, lease: Lease) -> None:
        with delaying_forks():
            run, sent_at = lease.claim.run, time.monotonic()
            if sent_at - lease.written_at >= self._seconds / 10:
                self._heard(lease, sent_at if liveness.heartbeat(run) else None)
                lease.written_at = sent_at
            lease.cancelled = liveness.cancellation(run)
            if unsaved := lease.unsaved:
                output.store(unsaved[0], *unsaved[1].parts())
                if lease.unsaved is unsaved:
                    lease.unsaved = None
