"""When the lease ends, in memory that the heartbeat threads share with the guard."""

import mmap


class Expiry:
    """A time on the monotonic clock. It moves on also while the pool process waits for the database."""

    def __init__(self) -> None:
        self._cell = memoryview(mmap.mmap(-1, 8)).cast("d")

    @property
    def at(self) -> float:
        return self._cell[0]

    @at.setter
    def at(self, moment: float) -> None:
        self._cell[0] = moment
