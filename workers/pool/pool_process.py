"""One pool process and the run that it holds, from Celery's `task_prerun` to its `task_postrun`."""

from collections.abc import Callable

from scheduling.db import timeouts
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome
from workers import background, shutdown
from workers.pool import admission, settlement
from workers.pool.execution import Ending, Execution
from workers.pool.heartbeats import Heartbeats, Lease
from workers.pool.resident import Resident
from workers.protocol.expiry import Expiry
from workers.supervision.guard_client import GuardClient

FAILED_SUPERVISION = Outcome(
    RunState.LOST, Reason.WORKER_DIED, "Its pool process failed; see the worker's log."
)


class PoolProcess:
    def __init__(self) -> None:
        # Our own connection has time limits, and Celery does not close it around each task.
        self._connection = timeouts.limited_connection(background.DATABASE_CALL_SECONDS)
        self._guard = GuardClient(expiry := Expiry())
        self._heartbeats = Heartbeats(expiry)
        self._lease: Lease | None = None
        self._ending: Ending | None = None
        self._allow_termination: Callable[[], None] = lambda: None

    def admit(self, run_id: int, queue: str, celery_id: str) -> None:
        self._allow_termination = shutdown.defer_termination()
        guard_pid = self._guard.ensure_guard(before_fork=self._connection.close)
        with timeouts.using(self._connection):
            if claim := admission.admit(run_id, queue, celery_id, guard_pid):
                self._lease = self._heartbeats.begin(claim)

    def execute(self) -> Outcome | None:
        """Run what was admitted, if anything was: Celery swallows the exceptions of `task_prerun`."""
        if not (lease := self._lease):
            return None
        if lease.claim.run.is_resident:
            with timeouts.using(self._connection):
                self._ending = Resident(self._guard, lease).run()
        else:
            self._ending = Execution(self._guard, lease, lease.claim).start()
        return self._ending.outcome

    def settle(self) -> None:
        lease, ending, self._lease, self._ending = self._lease, self._ending, None, None
        try:
            with timeouts.using(self._connection):
                if lease and ending:
                    settlement.settle(lease.claim.run, ending)
                elif lease:
                    self._guard.abandon()
                    settlement.settle_abandoned(lease.claim.holder.token, FAILED_SUPERVISION)
        finally:
            self._heartbeats.end()
            self._allow_termination()


#: Set in each process of a prefork or solo pool. Other pools share a process between tasks.
current: PoolProcess | None = None
