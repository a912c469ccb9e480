"""Defaults for Flower, which by itself answers anyone on every interface, and forgets all when it ends."""

import logging
from typing import Any

from django.conf import settings
from flower.events import Events  # type: ignore[import-untyped]
from flower.options import options  # type: ignore[import-untyped]
from flower.views.monitor import Metrics  # type: ignore[import-untyped]
from tornado.ioloop import PeriodicCallback
from tornado.web import authenticated

from project import home
from scheduling.monitoring import flower_tasks
from workers.background import logging_failures

NOTE_MILLISECONDS = 1000
SAVE_MILLISECONDS = 60_000
MOST_TASKS = 10_000


def secure() -> None:
    """Listen on loopback and ask for a login, unless Flower's own options already say where and whom."""
    options.address = options.address or "127.0.0.1"
    if not (options.basic_auth or options.auth):
        options.basic_auth = [settings.HOROLOG_FLOWER_AUTH]
        stored = settings.HOROLOG_HOME / home.FLOWER_LOGIN
        logging.getLogger("flower").info("The login is in HOROLOG_FLOWER_AUTH or else in %s", stored)
    # Flower leaves /metrics open, and its labels are job names.
    Metrics.get = authenticated(Metrics.get)


def remember() -> None:
    """Keep Flower's tasks in the home, unless its options say where, and tell the admin which it has."""
    if not options.persistent:
        options.persistent, options.db = True, str(settings.HOROLOG_HOME / f"flower-{options.port}")
        options.state_save_interval = options.state_save_interval or SAVE_MILLISECONDS
        options.max_tasks = min(options.max_tasks, MOST_TASKS)
    start, notes = Events.start, flower_tasks.Notes()

    def start_and_note(events: Any) -> None:
        def note() -> None:
            with logging_failures("noting_tasks"):
                notes.update(events.state.tasks.data)

        start(events)
        PeriodicCallback(note, NOTE_MILLISECONDS).start()

    Events.start = start_and_note
