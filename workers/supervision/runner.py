"""The child in which Python, SQL and HTTP jobs run. It serves run after run while they leave it clean."""

import logging
import os
import sys
import threading
from typing import NoReturn

from django.db import connections

from workers import kinds
from workers.protocol.messages import Channel, Reply
from workers.supervision import children

MOST_RUNS = 10_000


def serve(guard: Channel) -> NoReturn:
    _print_to_pipe()
    environment, folder = dict(os.environ), os.getcwd()  # noqa: PTH109
    for served in range(1, MOST_RUNS + 1):
        if not (request := guard.receive()):
            break
        _drop_dead_connections()
        os.environ.update(request.variables)
        outcome = kinds.perform(request, guard)
        sys.stdout.flush()
        sys.stderr.flush()
        clean = threading.active_count() == 1 and not children.has_children()
        reusable = clean and outcome.state == "succeeded" and served < MOST_RUNS
        guard.send(Reply(outcome, reusable=reusable))
        guard.flush()
        if not reusable:
            break
        _restore(environment, folder)
    connections.close_all()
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


def _drop_dead_connections() -> None:
    """A database that restarted between two runs must not fail the second."""
    for connection in connections.all(initialized_only=True):
        if connection.connection and not (connection.get_autocommit() and connection.is_usable()):
            connection.close()


def _restore(environment: dict[str, str], folder: str) -> None:
    current = dict(os.environ)
    for name in current.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment.items() - current.items())
    os.chdir(folder)
