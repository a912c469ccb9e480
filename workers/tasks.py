"""The one Celery task. Its messages carry the job's name, which is what Flower shows."""

from typing import Any

from celery import Task, shared_task

from scheduling.models import RunState
from workers.pool import pool_process
from workers.transport import broker


class RunFailed(Exception):  # noqa: N818
    """Makes Flower show the failure."""


#: The project's base class and its defaults are for its own tasks.
PLAIN: dict[str, Any] = {"base": Task, "rate_limit": 0, "store_errors_even_if_ignored": False}


@shared_task(name=broker.TASK, throws=(RunFailed,), ignore_result=True, acks_late=False, **PLAIN)
def run(run_id: int, queue: str) -> Any:
    if not pool_process.current:
        raise RunFailed("Horolog's runs need a worker with the prefork pool.")
    outcome = pool_process.current.execute()
    if outcome and outcome.state != RunState.SUCCEEDED:
        raise RunFailed(f"run {run_id} ended as {outcome.state}")
    return f"run {run_id} {'succeeded' if outcome else 'was not admitted'}"
