"""A deadline in memory that a process shares with those that it forks."""

import mmap


class Expiry:
    """A time on the monotonic clock. Reading it waits for nobody, so a frozen peer cannot put it off."""

    def __init__(self) -> None:
        self._cell = memoryview(mmap.mmap(-1, 8)).cast("d")

    @property
    def at(self) -> float:
        return self._cell[0]

    @at.setter
    def at(self, moment: float) -> None:
        self._cell[0] = moment
