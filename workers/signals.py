"""Celery's signals, each translated into one call."""

from typing import Any

from billiard.exceptions import TimeLimitExceeded, WorkerLostError
from celery import signals
from celery.concurrency import get_implementation

from workers import attendant, broker, pool, reconnecting, shutdown

POOLS = ("celery.concurrency.prefork", "celery.concurrency.solo")


@signals.celeryd_init.connect
def _on_worker_options(instance: Any, options: dict[str, Any], **_: Any) -> None:
    attendant.current = attendant.Attendant(instance, options)


@signals.worker_init.connect
def _on_worker_init(sender: Any, **_: Any) -> None:
    sender.consumer_cls = reconnecting.mended(sender.consumer_cls)
    if attendant.current and get_implementation(sender.pool_cls).__module__ in POOLS:
        shutdown.prepare()
        attendant.current.add_class_queues()
    else:
        attendant.current = None


@signals.worker_ready.connect
def _on_worker_ready(**_: Any) -> None:
    if attendant.current:
        attendant.current.start()


@signals.worker_shutting_down.connect
def _on_shutting_down(how: str, **_: Any) -> None:
    if attendant.current:
        shutdown.announce(at_once=how != "Warm")


@signals.worker_shutdown.connect
def _on_shutdown(**_: Any) -> None:
    if attendant.current:
        attendant.current.stop()


@signals.worker_process_init.connect
def _on_pool_process_init(**_: Any) -> None:
    pool.current = pool.PoolProcess()


@signals.task_prerun.connect
def admit(sender: Any, task_id: str, args: list[Any], **_: Any) -> None:
    if sender.name == broker.TASK and pool.current:
        pool.current.admit(args[0], args[1], task_id)


@signals.task_postrun.connect
def settle(sender: Any, **_: Any) -> None:
    if sender.name == broker.TASK and pool.current:
        pool.current.settle()


@signals.task_failure.connect
def settle_after_death(sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
    died = isinstance(exception, WorkerLostError | TimeLimitExceeded)
    if died and sender.name == broker.TASK and attendant.current:
        attendant.current.note_death(task_id, exception)


@signals.task_revoked.connect
def settle_after_revoke(sender: Any, request: Any, **_: Any) -> None:
    if sender.name == broker.TASK and attendant.current:
        attendant.current.note_revoked(request.id, request.args[0])
