"""What is made of a schedule in another language."""

from typing import NamedTuple

from ..zones import DAY, HOUR, MINUTE

WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")


class Guess(NamedTuple):
    language: str
    equivalent: str | None = None
    #: What else is needed for the equivalent to be one.
    remark: str = ""


def every(seconds: int) -> str:
    size, unit = next(
        pair for pair in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (1, "s")) if seconds % pair[0] == 0
    )
    return f"every {seconds // size}{unit}"
