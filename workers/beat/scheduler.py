"""The Beat scheduler. It holds no schedule in memory, so any number may run at once."""

import gc
import socket
import threading
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import celery.beat
from django.db import connection
from django.utils import timezone

from scheduling.db import timeouts
from scheduling.engine import pauses, planner, release, tick
from scheduling.models import Node
from scheduling.monitoring import nodes
from workers import background, chores
from workers.background import Chore, surviving
from workers.beat import resending
from workers.beat.periodic_tasks import PeriodicTaskDriver

LONGEST_SLEEP = 0.25
SHORTEST_SLEEP = 0.001


class Scheduler(celery.beat.Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Beat makes a scheduler just for its banner, so nothing starts before the first tick.
        kwargs["lazy"] = True
        super().__init__(*args, **kwargs)
        self._stopping = threading.Event()
        self._periodic_tasks = PeriodicTaskDriver(self.app)
        self._started = self._announced = self._ticking = False
        self._done_at: dict[str, float] = {}

    def tick(self, *_: Any, **__: Any) -> float:
        self._ticking = True
        try:
            return self._tick()
        finally:
            self._ticking = False

    def _tick(self) -> float:
        if not self._started:
            self._start()
        with surviving("tick"):
            now, coming = timezone.now(), tick.read()
            if coming.pause_end <= now:
                with surviving("ending_pauses"):
                    pauses.end_pauses(now)
            if coming.due_time <= now and planner.plan_due(now) == planner.BATCH:
                self._plan_burst(now)
            self._every(nodes.REPORT_SECONDS, self._report)
            if coming.job_timer <= now:
                pauses.wake_jobs(timezone.now())
            if coming.run_timer <= now and release.sweep_timers(timezone.now()):
                return 0
            if coming.has_lines:
                self._every(1, release.sweep_lines)
            if coming.has_queued:
                self._every(LONGEST_SLEEP, resending.resend_lost)
            return _seconds_until(tick.read().first if coming.first <= now else coming.first)
        return LONGEST_SLEEP

    def _plan_burst(self, now: datetime) -> None:
        """One `now` serves the whole burst: the time that it takes is no outage.

        A second thread plans like a second Beat, so that one computes while the other waits for a store.
        """

        def help_out() -> None:
            with surviving("planning"):
                while connection.features.has_select_for_update_skip_locked and planner.plan_due(now):
                    pass

        second = background.thread("planning", help_out)
        while planner.plan_due(now) == planner.BATCH:
            self._every(nodes.REPORT_SECONDS, self._report)
        second.join()

    def close(self) -> None:
        """Called by the handler of TERM, which may have interrupted a query, and again on the way out."""
        if self._started and not self._ticking and not self._stopping.is_set():
            self._stopping.set()
            with surviving("leaving"):
                connection.close()
                self._periodic_tasks.resign()
                nodes.leave(Node.Role.BEAT)

    @property
    def info(self) -> str:
        return "    . jobs -> the database"

    def _start(self) -> None:
        self._started = True
        # A burst makes many short-lived objects; each full collection would walk all of Django again.
        gc.freeze()
        gc.set_threshold(50_000)
        timeouts.limit_calls(background.DATABASE_CALL_SECONDS)
        for chore in (
            *chores.of_beat(),
            Chore("periodic_tasks", 0, partial(self._periodic_tasks.drive, self._stopping)),
        ):
            background.start(chore, self._stopping)

    def _report(self, now: datetime) -> None:
        nodes.report(Node.Role.BEAT, f"beat@{socket.gethostname()}")
        if not self._announced:
            pauses.check_min_tasks(now)
            self._announced = True

    def _every(self, seconds: float, duty: Callable[[datetime], object]) -> None:
        name, clock = duty.__name__.strip("_"), time.monotonic()
        if clock - self._done_at.get(name, -seconds) >= seconds:
            with surviving(name):
                duty(timezone.now())
            self._done_at[name] = time.monotonic()


def _seconds_until(moment: datetime) -> float:
    """A moment that has passed is in another Beat's hands, so look again ever less often."""
    seconds = (moment - timezone.now()).total_seconds()
    return min(LONGEST_SLEEP, max(abs(seconds), SHORTEST_SLEEP))
