"""One pool process and the run that it holds, from Celery's `task_prerun` to its `task_postrun`."""

from collections.abc import Callable

from scheduling.db import timeouts
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome
from workers import background, shutdown
from workers.pool import admission
from workers.pool.execution import Ending, Execution
from workers.pool.heartbeats import Heartbeats, Lease
from workers.pool.resident import ResidentTask
from workers.protocol.expiry import Expiry
from workers.supervision.guard_client import Supervisor

FAILED_SUPERVISION = Outcome(
    RunState.LOST, Reason.WORKER_DIED, "Its supervisor failed; see the worker's log."
)


class PoolProcess:
    def __init__(self) -> None:
        # Our own connection has time limits, and Celery does not close it around each task.
        self._connection = timeouts.limited_connection(background.DATABASE_CALL_SECONDS)
        self._supervisor = Supervisor(expiry := Expiry())
        self._heartbeats = Heartbeats(expiry)
        self._lease: Lease | None = None
        self._ending: Ending | None = None
        self._allow_termination: Callable[[], None] = lambda: None

    def admit(self, run_id: int, queue: str, celery_id: str) -> None:
        self._allow_termination = shutdown.defer_termination()
        guard_pid = self._supervisor.ensure_guard(before_fork=self._connection.close)
        with timeouts.using(self._connection):
            if claim := admission.admit(run_id, queue, celery_id, guard_pid):
                self._lease = self._heartbeats.begin(claim)

    def execute(self) -> Outcome | None:
        """Nothing runs unless it was admitted: Celery swallows the exceptions of `task_prerun`."""
        if not (lease := self._lease):
            return None
        if lease.claim.run.is_resident_task:
            with timeouts.using(self._connection):
                self._ending = ResidentTask(self._supervisor, lease).run()
        else:
            self._ending = Execution(self._supervisor, lease, lease.claim).start()
        return self._ending.outcome

    def settle(self) -> None:
        lease, ending, self._lease, self._ending = self._lease, self._ending, None, None
        try:
            with timeouts.using(self._connection):
                if lease and ending:
                    admission.settle(lease.claim.run, ending)
                elif lease:
                    self._supervisor.abandon()
                    admission.settle_abandoned(lease.claim.holder.token, FAILED_SUPERVISION)
        finally:
            self._heartbeats.end()
            self._allow_termination()


#: Set in each process of a prefork or solo pool. Other pools share a process between tasks.
current: PoolProcess | None = None
