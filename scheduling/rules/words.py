"""The English that descriptions of all dialects share."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise

from .periods import Weekday
from .zones import DAY, HOUR, MINUTE, Start

# The `calendar` module's names follow the process's locale; schedules do not.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MOST_LISTED = 8


def listing(items: Iterable[str], conjunction: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def sentence(*phrases: str) -> str:
    return ", ".join(phrase for phrase in phrases if phrase)


def runs(values: Iterable[int]) -> list[list[int]]:
    """Sorted values, grouped where they are consecutive."""
    groups = groupby(enumerate(sorted(values)), lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]


def ranges(values: Iterable[int], name: Callable[[int], str] = str) -> str:
    ordered = sorted(values)
    steps = {later - earlier for earlier, later in pairwise(ordered)}
    if len(ordered) > _MOST_LISTED and len(steps) == 1 and steps != {1}:
        return f"{', '.join(map(name, ordered[:3]))} and so on to {name(ordered[-1])}"
    items: list[str] = []
    for run in runs(ordered):
        items += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return listing(items)


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else noun + "s"


def every(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def duration(seconds: int) -> tuple[int, str]:
    """A length of time in the largest unit that measures it exactly."""
    units = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (1, "second"))
    return next((seconds // size, unit) for size, unit in units if seconds % size == 0)


def ordinal(number: int) -> str:
    if number < 0:
        return "last" if number == -1 else f"{ordinal(-number)} to last"
    suffix = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def ordinals(numbers: Sequence[int]) -> str:
    forward = [number for number in numbers if number > 0]
    backward = [ordinal(number) for number in sorted(numbers) if number < 0]
    return "the " + listing([ranges(forward, ordinal), *backward] if forward else backward)


def clock(second: int) -> str:
    hour, minute, second = second // HOUR % 24, second // MINUTE % 60, second % 60
    return f"{hour:02}:{minute:02}:{second:02}" if second else f"{hour:02}:{minute:02}"


def date(year: int | None, month: int, day: int) -> str:
    return f"{day} {MONTHS[month - 1]}" + (f" {year}" if year else "")


def start(start: Start) -> str:
    return f"{clock(start.local)} on {date(start.wall.year, start.wall.month, start.wall.day)}"


def at_times(seconds: Iterable[int]) -> str:
    return "at " + listing(map(clock, seconds))


def at_values(values: Sequence[int], unit: str) -> str:
    return f"at {plural(unit, len(values))} {ranges(values)}"


def during(hours: Sequence[int]) -> str:
    if len(hours) == 24:
        return ""
    if step := _even_step(hours, 24):
        return f"in every {ordinal(step)} hour from 00:00"
    return listing(f"from {run[0]:02}:00 to {run[-1]:02}:59" for run in runs(hours))


def times_of_day(hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]) -> str:
    if len(hours) * len(minutes) * len(seconds) <= _MOST_LISTED:
        return at_times(h * HOUR + m * MINUTE + s for h in hours for m in minutes for s in seconds)
    if len(minutes) == len(seconds) == 1 and len(hours) < 24:
        past = minutes[0] * MINUTE + seconds[0]
        hourly = "hourly " if any(len(run) > 2 for run in runs(hours)) else ""
        return f"{hourly}at " + ranges(hours, lambda hour: clock(hour * HOUR + past))
    if step := _even_step(seconds, 60):
        by_minute = "" if len(minutes) == 60 else f"in {plural('minute', len(minutes))} {ranges(minutes)}"
        return sentence(every(step, "second"), by_minute, during(hours))
    step = _even_step(minutes, 60)
    by_minute = every(step, "minute") if step else at_values(minutes, "minute") + " of every hour"
    return sentence(by_minute, at_values(seconds, "second") if any(seconds) else "", during(hours))


def on_weekdays(weekdays: Sequence[Weekday], period: str = "month") -> str:
    plain = [day for day, nth in weekdays if not nth]
    counted = [f"the {ordinal(nth)} {WEEKDAYS[day]}" for day, nth in weekdays if nth]
    phrases = [ranges(plain, WEEKDAYS.__getitem__)] if plain else []
    if counted:
        phrases.append(f"{listing(counted)} of the {period}")
    text = " and ".join(phrases)
    return text if plain and len(runs(plain)[0]) > 2 else f"on {text}"


def on_days(numbers: Sequence[int], period: str = "month") -> str:
    return f"on {ordinals(numbers)} day of the {period}"


def in_months(numbers: Sequence[int]) -> str:
    return "" if len(numbers) in (0, 12) else "in " + ranges(numbers, lambda month: MONTHS[month - 1])


def _even_step(values: Sequence[int], size: int) -> int | None:
    """The gap between the values, if they begin at 0 and divide `size` evenly."""
    step = size // len(values)
    return (
        step if len(values) > 1 and list(values) == list(range(0, size, step)) and not size % step else None
    )
