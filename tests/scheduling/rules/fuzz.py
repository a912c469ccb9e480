"""Fuzz the parsers with atheris, outside CI. From the repository's root, in an environment that has atheris:

    python -m tests.scheduling.rules.fuzz -max_total_time=180

Any exception but RuleError from `parse`, any at all from a rule, and any slow input is a
finding. Keep each one as a test in test_limits.py.
"""

import json
import sys
import tempfile
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from time import process_time

import atheris

with atheris.instrument_imports(include=["scheduling"]):
    from scheduling.rules import DIALECTS, Days, RuleError, normalise, parse, parse_zone, referenced_names

VECTORS = Path(__file__).parents[2] / "data" / "vectors"
ZONES = ("UTC", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia", "-12")
STARTS = (None, *map(datetime.fromisoformat, ("2025-01-31T14:23:47", "0002-01-01", "9998-12-31T23:59:59")))
INSTANTS = tuple(map(datetime.fromisoformat, ("2025-10-25T00:00Z", "0001-01-01T00:00Z", "9999-12-25T00:00Z")))
NAMED = {
    "h": Days(lambda year: [date(year, 1, 1), date(year, 12, 25)]),
    "fiscal_year": "FREQ=YEARLY;BYDATE=0301,0601,0901,1201;PERIODS=4",
}
MORE_SEEDS = (
    *("every 1h 30m", "30 seconds", "hours=4,8", "weekdays=1,5", "yeardays=366", "cron(0 9 ? * MON *)"),
    *("a,h+1D;EXCLUDE=h\0FREQ=MONTHLY;BYDAY=MON;BYSETPOS=-1", "FREQ=a;BYPERIOD=2\0FREQ=WEEKLY;PERIODS=3"),
)


def exercise(data):
    """Four bytes choose the arguments; the rest is the text, and after a NUL the calendar `a`."""
    dialect, zone, start, instant = data[:4].ljust(4, b"\0")
    text, _, calendar = data[4:].decode(errors="replace").partition("\0")
    assert normalise(normalise(text)) == normalise(text)
    referenced_names(text)
    try:
        if zone == 255:
            parse_zone(text)
        rule = parse(
            text,
            (None, None, None, *DIALECTS)[dialect % 8],
            ZONES[zone % len(ZONES)],
            STARTS[start % len(STARTS)],
            NAMED | {"a": calendar},
        )
    except RuleError:
        return
    after = INSTANTS[instant % len(INSTANTS)]
    assert rule.describe()
    rule.warnings()
    rule.excluded_by(after)
    due = rule.next_after(after)
    if due:
        assert due > after
        since = max(after, due.astimezone(UTC) - timedelta(days=1))
        assert rule.count_between(since, due) == 1
        assert rule.last_between(since, due) == due


def timed(data):
    began = process_time()
    exercise(data)
    assert process_time() - began < 5, "too slow"  # instrumented code runs several times slower


def main():
    lines = [line for path in VECTORS.glob("*.jsonl") for line in path.read_bytes().splitlines()]
    seeds = {json.loads(line)["expr"] for line in lines} | set(MORE_SEEDS)
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(sorted(seeds)):
            (Path(corpus) / str(number)).write_bytes(
                bytes([0, number % 5, number % 4, number % 3]) + seed.encode()
            )
        atheris.Setup([*sys.argv, corpus], timed)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
