"""A holder's lease. A thread tells the writer that the holder is alive, and learns when a store heard so."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from scheduling import conf
from workers.background import logging_failures
from workers.kinds.request import Request
from workers.protocol.capture import Capture
from workers.protocol.expiry import Expiry
from workers.protocol.messages import Channel
from workers.writer import heartbeats, sockets
from workers.writer.requests import Pulse, Settle, Standing

#: The job is killed after this share of the lease, so that it is gone before the rescuer may act.
SAFE_SHARE = 0.75


@dataclass
class Lease:
    """What the pulses carry: a cancel or a drain from the database, and output to it."""

    request: Request
    expiry: Expiry
    cancelled: tuple[int, str] | None = None
    is_drained: bool = False
    output: tuple[int, Capture] | None = None
    #: The output that the present writer has been given.
    sent: tuple[int, Capture] | None = None

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() >= self.expiry.at


class Leases:
    def __init__(self, expiry: Expiry, unconfirmed: Callable[[], list[Settle]]) -> None:
        self._unconfirmed = unconfirmed
        self._expiry, self._seconds = expiry, conf.lease_seconds() * SAFE_SHARE
        self._lease: Lease | None = None
        self._channel: Channel | None = None
        self._changing = threading.Lock()
        threading.Thread(target=self._repeat, name="pulses", daemon=True).start()

    def begin(self, request: Request) -> Lease:
        with self._changing:
            self._expiry.at = request.claimed_at + self._seconds
            self._lease = Lease(request, self._expiry)
            return self._lease

    def end(self) -> None:
        self._lease = None

    def _repeat(self) -> NoReturn:
        pause = heartbeats.pause_seconds()
        while True:
            time.sleep(pause)
            lease = self._lease
            if lease and time.monotonic() - lease.request.claimed_at > pause / 4:
                with logging_failures("pulse"):
                    if standing := self._pulse(lease):
                        self._renew(lease, standing)
            with logging_failures("pulse"):
                for ended in self._unconfirmed():  # or a run would be lost while its outcome waits
                    if time.monotonic() - ended.ended_at > pause / 4 and ended.frees_slot:
                        self._send(Pulse(ended.token, ended.run_id, None))

    def _pulse(self, lease: Lease) -> Standing | None:
        output = lease.output
        news = None if output is lease.sent else output
        run = lease.request
        may_be_poller = bool(run.definition.min_tasks) and not run.is_resident
        standing = self._send(Pulse(run.holder, run.run_id, news, may_be_poller))
        lease.sent = output if standing else None
        return standing

    def _send(self, pulse: Pulse) -> Standing | None:
        """Nothing comes back from a writer that died, and the next pulse goes to its successor."""
        if not self._channel:
            self._channel = sockets.connect(sockets.PULSES)
        self._channel.send(pulse)
        standing: Standing | None = self._channel.receive()
        if not standing:
            self._channel.close()
            self._channel = None
        return standing

    def _renew(self, lease: Lease, standing: Standing) -> None:
        """Extend the lease, or end it. One that has run out never comes back."""
        lease.cancelled, lease.is_drained = standing.cancelled, standing.is_drained
        with self._changing:
            if lease is self._lease and not lease.has_run_out:
                extended = max(self._expiry.at, standing.heard_at + self._seconds if standing.heard_at else 0)
                self._expiry.at = 0 if standing.is_gone else extended
