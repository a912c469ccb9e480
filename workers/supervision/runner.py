"""The child in which Python, SQL and HTTP jobs run. It serves run after run while they leave it clean."""

import logging
import os
import sys
from contextlib import suppress
from typing import NoReturn

from django.db import connections

from workers import kinds
from workers.kinds import celery_task
from workers.protocol.messages import Channel, Reply
from workers.supervision import multiprocess
from workers.supervision.process_state import ProcessState

MOST_RUNS = 10_000


def serve(guard: Channel) -> NoReturn:
    _print_to_pipe()
    multiprocess.allow()
    _do_without_pools()
    pipe, state = sys.stdout, ProcessState()
    for served in range(1, MOST_RUNS + 1):
        if not (request := guard.receive()):
            break
        if celery_task.is_named_by(request.definition) and celery_task.prepare_runner():
            state = ProcessState()
        _drop_dead_connections()
        os.environ.update(request.variables)
        outcome = kinds.perform(request, guard)
        for stream in (sys.stdout, sys.stderr, pipe):
            with suppress(OSError, ValueError, AttributeError):  # the job may have closed or replaced it
                stream.flush()
        reusable = state.recover() and outcome.state == "succeeded" and served < MOST_RUNS
        guard.send(Reply(outcome, reusable=reusable))
        guard.flush()
        if not reusable:
            break
    celery_task.end_runner()
    connections.close_all()
    multiprocess.finish()
    os._exit(0)


def _print_to_pipe() -> None:
    """Celery has pointed the streams and the loggers at the worker's log."""
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.stderr = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    logging.basicConfig(
        stream=sys.stdout, format="%(levelname)s %(name)s: %(message)s", level="INFO", force=True
    )
    for name in ("celery", "celery.task"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.INFO)


def _do_without_pools() -> None:
    """A pool's threads have not survived the fork, and a new pool's would count as left behind by a job."""
    for settings in connections.settings.values():
        settings["OPTIONS"].pop("pool", None)


def _drop_dead_connections() -> None:
    """A database that restarted between two runs must not fail the second."""
    for connection in connections.all(initialized_only=True):
        if connection.connection and not (connection.get_autocommit() and connection.is_usable()):
            connection.close()
