"""What a simulation has yet to do, in the order in which it happens."""

import heapq
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count
from typing import Any

#: The order of what happens at one instant. From RESUME to WAKE these are the steps of Beat's tick, each of
#: which is one transaction for all jobs.
HAND_BACK, MAINTENANCE, END, RESUME, DUE, TIMER, WAKE, SWEEP = range(8)

#: The moment, the step, the order within the step, a number, the work, and the job or run that it is about.
Event = tuple[datetime, int, Any, int, Callable[[], None], Any]


class Events:
    def __init__(self) -> None:
        self.heap: list[Event] = []
        #: Gives rising numbers.
        self.turn = count(1).__next__

    def add(
        self, moment: datetime, step: int, key: Any, work: Callable[[], None], subject: Any = None
    ) -> None:
        # Times in one zone compare several times as fast.
        heapq.heappush(self.heap, (moment.astimezone(UTC), step, key, self.turn(), work, subject))
