"""One pool process and the run that it holds, from Celery's `task_prerun` to its `task_postrun`."""

import os
import socket
import time
from collections.abc import Callable

from scheduling.engine import Holder
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome
from workers import background, shutdown
from workers.pool.execution import Ending, Execution
from workers.pool.leases import Lease, Leases
from workers.pool.resident import Resident
from workers.pool.writer_client import LONGEST_PAUSE, WriterClient
from workers.protocol.expiry import Expiry
from workers.supervision.guard_client import GuardClient
from workers.writer import settling

FAILED_SUPERVISION = Outcome(
    RunState.LOST, Reason.WORKER_DIED, "Its pool process failed; see the worker's log."
)


class PoolProcess:
    def __init__(self) -> None:
        self._guard = GuardClient(expiry := Expiry())
        self._writer, self._leases = WriterClient(), Leases(expiry)
        self._lease: Lease | None = None
        self._ending: Ending | None = None
        self._allow_termination: Callable[[], None] = lambda: None

    def admit(self, run_id: int, queue: str, celery_id: str, worker: str) -> None:
        self._allow_termination = shutdown.defer_termination()
        holder = Holder(
            os.urandom(16).hex(), socket.gethostname(), self._guard.ensure_guard(), celery_id, worker
        )
        if request := self._writer.admit(run_id, queue, holder):
            self._lease = self._leases.begin(request)

    def execute(self) -> Outcome | None:
        """Run what was admitted, if anything was: Celery swallows the exceptions of `task_prerun`."""
        if not (lease := self._lease):
            return None
        if lease.request.is_resident:
            self._ending = Resident(self._guard, self._writer, lease).run()
        else:
            self._ending = Execution(self._guard, lease, lease.request).start()
        return self._ending.outcome

    def settle(self) -> None:
        lease, ending, self._lease, self._ending = self._lease, self._ending, None, None
        try:
            if lease and ending:
                self._writer.settle(lease.request, ending)
            elif lease:
                self._abandon(lease)
        finally:
            self._leases.end()
            self._allow_termination()

    def _abandon(self, lease: Lease) -> None:
        self._guard.abandon()
        with background.own_connection():
            while not settling.settle_abandoned(lease.request.holder, FAILED_SUPERVISION):
                time.sleep(LONGEST_PAUSE)


#: Set in each process of a prefork or solo pool. Other pools share a process between tasks.
current: PoolProcess | None = None
