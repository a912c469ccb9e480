"""The rule engine beside cronsim and croniter: `python benchmarks/rules.py` (needs the `peers` group).

Times are CPU time. The contenders take turns within each round, so a busy machine slows them alike.
The exit status is 1 when a target is missed.
"""

import json
import platform
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time
from zoneinfo import ZoneInfo

from croniter import croniter
from cronsim import CronSim, CronSimError

from scheduling.rules import parse

VECTORS = Path(__file__).parent.parent / "tests" / "data" / "vectors" / "cron.jsonl"
ZONE = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 1, 15, 12, 34, 56, tzinfo=ZONE)
ROUNDS, STEPS = 5, 20
ANCHORED = (
    "FREQ=SECONDLY; INTERVAL=7",
    "FREQ=MINUTELY; INTERVAL=50; BYHOUR=9,10",
    "FREQ=HOURLY; INTERVAL=5",
    "FREQ=DAILY; INTERVAL=3; BYHOUR=7,15",
    "FREQ=WEEKLY; INTERVAL=2; BYDAY=MON,THU",
    "FREQ=MONTHLY; BYDAY=MON,TUE,WED,THU,FRI; EXCLUDE=closed; BYSETPOS=-1",
    "FREQ=YEARLY; BYWEEKNO=10,30; BYDAY=FRI",
    "FREQ=quarters; BYDAY=-1WED",
    "every 90s",
)
NAMED = {"closed": "FREQ=YEARLY; BYDATE=0101,1224+SPAN:8D", "quarters": "FREQ=MONTHLY; BYMONTH=1,4,7,10"}

Work = Callable[[], object]


def race(*contenders: Work, repeat: int = 1) -> list[float]:
    """Each contender's median seconds for one call."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for work, taken in zip(contenders, seconds, strict=True):
            began = process_time()
            for _ in range(repeat):
                work()
            taken.append((process_time() - began) / repeat)
    return [median(taken) for taken in seconds]


def cron_expressions() -> list[str]:
    """The expressions among the test vectors that all three libraries take."""
    cases = map(json.loads, VECTORS.read_bytes().splitlines())
    shared = []
    for text in sorted({case["expr"] for case in cases if case.get("next")}):
        try:
            CronSim(text, NOW)
        except CronSimError:
            continue
        if croniter.is_valid(text, second_at_beginning=True):
            shared.append(text)
    return shared


def stepping(text: str, start: datetime | None = None) -> Work:
    """Each call moves one due time on, as the peers' iterators do."""
    rule, instant = parse(text, tz=ZONE, start=start, named=NAMED), NOW

    def step() -> None:
        nonlocal instant
        instant = rule.next_after(instant) or NOW

    return step


def from_text(text: str, start: datetime | None = None) -> object:
    return parse(text, tz=ZONE, start=start, named=NAMED).next_after(NOW)


def next_times(text: str) -> list[float]:
    ours, simulated = stepping(text), CronSim(text, NOW)
    iterated = croniter(text, NOW, datetime, second_at_beginning=True)
    return race(ours, simulated.__next__, iterated.get_next, repeat=STEPS)


def old_against_new_start(work: Callable[[str, datetime], Work]) -> list[float]:
    ratios = []
    for text in ANCHORED:
        old, new = race(work(text, NOW.replace(year=NOW.year - 20)), work(text, NOW), repeat=STEPS)
        ratios.append(old / new)
    return ratios


def burst() -> float:
    """Seconds to parse 1,000 schedules that this process has not seen, and find the next time of each."""
    began = process_time()
    for n in range(500):
        from_text(f"{n % 60} {n % 23} {n % 28 + 1} * *")
        from_text(f"FREQ=MONTHLY; BYMONTHDAY={n % 28 + 1}; BYHOUR={n % 23}; BYMINUTE={n % 59}", NOW)
    return process_time() - began


def main() -> int:
    print(f"Python {platform.python_version()} on {platform.machine()}, zone {ZONE}")
    print(f"1,000 different schedules, parse and next_after: {burst() * 1e3:.0f} ms")

    timings = [next_times(text) for text in cron_expressions()]
    ours, cronsim, theirs = (median(column) * 1e6 for column in zip(*timings, strict=True))
    print(f"Next due time, median of {len(timings)} cron expressions:")
    print(f"  Horolog {ours:.1f} us, cronsim {cronsim:.1f} us, croniter {theirs:.1f} us")
    print(f"  faster than cronsim on {sum(row[0] < row[1] for row in timings)} of them")

    stepped = old_against_new_start(stepping)
    parsed = old_against_new_start(lambda text, start: partial(from_text, text, start))
    print(f"Start 20 years back against today, {len(ANCHORED)} schedules:")
    for title, ratios in (("next_after", stepped), ("parse and next_after", parsed)):
        print(f"  {title}: median {median(ratios):.2f}x, worst {max(ratios):.2f}x")

    rule, year = parse("* * * * * *", tz=ZONE), (NOW, NOW.astimezone(UTC) + timedelta(days=365))
    count, last = race(partial(rule.count_between, *year), partial(rule.last_between, *year))
    print(f"A year of every second: count_between {count * 1e3:.1f} ms, last_between {last * 1e3:.2f} ms")

    met = ours <= cronsim and 2 * ours <= theirs and max(stepped) <= 1.5
    print("All targets met." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
