"""Seeded random schedules, held against other evaluators and against what must be true of any rule."""

from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile
from random import Random
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from dateutil.rrule import rrulestr
from dateutil.tz import datetime_exists, resolve_imaginary

from scheduling.rules import RuleError, parse

from . import naive
from .support import following

# Each zone with two instants at which its clocks change.
CHANGES = {
    "Europe/Berlin": ("2027-03-28T01:00Z", "2027-10-31T01:00Z"),
    "America/New_York": ("2027-03-14T07:00Z", "2027-11-07T06:00Z"),
    "Australia/Lord_Howe": ("2025-04-05T15:00Z", "2025-10-04T15:30Z"),
    "America/Santiago": ("2025-04-06T03:00Z", "2025-09-07T04:00Z"),
    "Africa/Cairo": ("2025-04-24T22:00Z", "2025-10-30T21:00Z"),
    "Pacific/Apia": ("2011-04-02T14:00Z", "2011-12-30T10:00Z"),
}
# cronsim steps by whole hours, and loses times after a half-hour change.
WHOLE_HOUR_CHANGES = ("Europe/Berlin", "America/New_York", "America/Santiago", "Africa/Cairo")
SECOND = timedelta(seconds=1)
seeds = pytest.mark.parametrize("seed", range(8))


def some(random, choices, most=3):
    return random.sample(list(choices), random.randint(1, most))


def near_a_change(random, zones=tuple(CHANGES)):
    """A zone, and an instant shortly before one of its clock changes or in the hour after it."""
    name = random.choice(zones)
    change = datetime.fromisoformat(random.choice(CHANGES[name]))
    return ZoneInfo(name), change + random.randint(-random.choice([2, 30]) * 3600, 3600) * SECOND


def cron_field(random, low, high, star=0.4):
    if random.random() < star:
        return random.choice(["*", "*", f"*/{random.randint(2, max(high // 2, 3))}"])
    first, last = sorted(random.sample(range(low, high + 1), 2))
    listed = ",".join(map(str, some(random, range(low, high + 1))))
    return random.choice([listed, f"{first}-{last}", f"{first}-{last}/{random.randint(2, 4)}"])


def cron_text(random):
    hours = random.choice(["0-3", "2", "1,23", "0", cron_field(random, 0, 23), "*"])
    days = (cron_field(random, 1, 28, 0.8), cron_field(random, 1, 12, 0.9), cron_field(random, 0, 6, 0.8))
    return " ".join([cron_field(random, 0, 59), hours, *days])


def day_clauses(random, freq):
    ordinals = {"MONTHLY": [1, 2, 5, -1, -2], "YEARLY": [1, 20, 53, -1, -30], "terms": [1, 9, -1]}.get(
        freq, []
    )
    references = ["feasts", "ends", "fridays", "feasts+2D", "ends+40D"]
    choices = {
        "INTERVAL": (0.4, [random.choice([2, 3, 5, 7])]),
        "BYMONTH": (0.25, some(random, range(1, 13), 6)),
        "BYWEEKNO": (0.3 * (freq == "YEARLY"), some(random, [1, 2, 26, 52, 53, -1, -53])),
        "BYYEARDAY": (0.1, some(random, [1, 60, 100, 365, 366, -1, -366])),
        "BYDATE": (0.15, some(random, naive.DATES)),
        "BYMONTHDAY": (0.25, some(random, [1, 2, 15, 28, 29, 30, 31, -1, -2, -31], 5)),
        "BYDAY": (
            0.45,
            [f"{random.choice(['', '', *ordinals])}{d}" for d in some(random, naive.WEEKDAYS, 5)],
        ),
        "BYSETPOS": (0.3 * bool(ordinals), some(random, [1, 2, 3, 7, 40, -1, -2, -5])),
        "BYPERIOD": (0.4 * (freq == "terms"), some(random, [1, 2, 3], 2)),
        "INCLUDE": (0.15, some(random, references, 2)),
        "EXCLUDE": (0.2, some(random, references, 2)),
        "INTERSECT": (0.1, some(random, references, 2)),
        "BYHOUR": (0.6, some(random, [0, 1, 2, 3, 12, 23])),
        "BYMINUTE": (0.5, some(random, [0, 15, 30, 59], 2)),
    }
    chosen = {keyword: values for keyword, (chance, values) in choices.items() if random.random() < chance}
    if "EXCLUDE" in chosen and not naive.DAY_CLAUSES & chosen.keys():
        chosen["BYDAY"] = naive.WEEKDAYS[:5]
    return {"FREQ": [freq], **chosen}


def sub_daily_clauses(random):
    choices = {
        "INTERVAL": [random.choice([2, 5, 7, 24, 45, 90, 1441])],
        "BYHOUR": some(random, [0, 1, 2, 3, 12, 23], 4),
        "BYMINUTE": some(random, range(0, 60, 5), 6),
        "BYDAY": some(random, naive.WEEKDAYS, 6),
        "EXCLUDE": ["fridays"],
    }
    chosen = {keyword: values for keyword, values in choices.items() if random.random() < 0.5}
    return {"FREQ": [random.choice(["HOURLY", "MINUTELY"])], **chosen}


def any_union(random):
    """One to three schedules of one dialect that are due every few hours, or more often."""
    step = random.choice([7, 90, 3600, 5000])
    forms = random.choice(
        [
            lambda: (
                f"{cron_field(random, 0, 59)} {cron_field(random, 0, 59)} {cron_field(random, 0, 3)} * * *"
            ),
            lambda: f"0 {cron_field(random, 0, 59)} {random.choice(['22-3', '*', '2'])} * * ?",
            lambda: f"every {step * random.randint(1, 3)}s",
            lambda: random.choice(["minutes=0,30", "hours=0,1,2,3", "hours=2,23"]),
            lambda: random.choice(
                [
                    f"FREQ=SECONDLY;INTERVAL={step + random.randint(0, 3)};BYHOUR=0,1,2,3,23",
                    "FREQ=DAILY;BYTIME=000000,013000,021500,023000,233000",
                    "FREQ=MONTHLY;BYDAY=SAT,SUN,THU,FRI;BYHOUR=0,2;BYMINUTE=15;BYSETPOS=1,2,3,-1,-2,-3,-4",
                    "FREQ=HOURLY;INTERVAL=2;BYMINUTE=0,45",
                ]
            ),
        ]
    )
    return [forms() for _ in range(random.randint(1, 3))]


def due_until(rule, after, until):
    times = []
    while (after := rule.next_after(after)) and after <= until:
        times.append(after)
    return times


def agrees_with(evaluate, clauses, start, zone, until):
    """Compare with a naive evaluator, and say whether there was anything to compare."""
    text, expected = naive.text_of(clauses), evaluate(clauses, start, zone, until)
    try:
        rule = parse(text, tz=zone, start=start, named=naive.NAMED)
    except RuleError as error:
        rule, refusal = None, str(error)
    if rule is None:
        assert "never fires" in refusal
        assert not expected, (text, start, zone)
        return False
    before = start.replace(tzinfo=UTC) - timedelta(days=30)
    assert due_until(rule, before, until) == expected, (text, start, zone)
    assert rule.count_between(before, until) == len(expected), (text, start, zone)
    assert rule.last_between(before, until) == max(expected, default=None), (text, start, zone)
    return bool(expected)


@seeds
def test_daily_and_coarser_agree_with_a_day_by_day_evaluator(seed):
    random = Random(seed)
    compared = 0
    for _ in range(30):
        clauses = day_clauses(random, random.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "terms"]))
        zone, instant = near_a_change(random)
        start = instant.replace(tzinfo=None) - timedelta(days=random.randint(0, 365))
        compared += agrees_with(naive.daily_or_coarser, clauses, start, zone, instant + timedelta(days=800))
    assert compared >= 15


@seeds
def test_sub_daily_agrees_with_a_minute_by_minute_evaluator(seed):
    random = Random(seed)
    compared = 0
    for _ in range(20):
        zone, instant = near_a_change(random)
        start = instant.astimezone(zone).replace(tzinfo=None, second=0, fold=0)
        compared += agrees_with(
            naive.sub_daily, sub_daily_clauses(random), start, zone, instant + timedelta(3)
        )
    assert compared >= 10


@seeds
def test_cron_and_quartz_agree_with_the_naive_evaluators_in_every_zone(seed):
    random = Random(seed)
    for _ in range(10):
        zone, instant = near_a_change(random)
        start, until = instant.astimezone(zone).replace(tzinfo=None, second=0, fold=0), instant + timedelta(2)
        hours, step = some(random, [0, 1, 2, 3, 23]), random.choice([13, 20, 30])
        clauses = {"BYHOUR": hours, "BYMINUTE": range(0, 60, step)}
        for minute, expected in (
            (f"*/{step}", naive.sub_daily({"FREQ": ["MINUTELY"], **clauses}, start, zone, until)),
            (
                f"0/{step}",
                naive.daily_or_coarser({"FREQ": ["DAILY"], **clauses}, start, zone, until, margin=1),
            ),
        ):
            fields = f"{minute} {','.join(map(str, hours))} * *"
            for text in (f"{fields} *", f"0 {fields} ?"):
                rule = parse(text, tz=zone, start=start)
                assert due_until(rule, instant - timedelta(2), until) == expected, (text, zone, start)


@seeds
def test_cron_agrees_with_cronsim(seed):
    random = Random(seed)
    for _ in range(100):
        zone, after = near_a_change(random, WHOLE_HOUR_CHANGES)
        text = cron_text(random)
        simulated = CronSim(text, after.astimezone(zone))
        # cronsim may return a midnight that does not exist, and from a second pass a time in the past.
        theirs = {
            time.astimezone(UTC)
            for time in islice(simulated, 40)
            if datetime_exists(time) or resolve_imaginary(time).hour in simulated.hours
        }
        expected = sorted(time for time in theirs if time > after)
        assert following(parse(text, tz=zone), after, len(expected)) == expected, (text, zone, after)


@seeds
def test_calendar_strings_agree_with_dateutil(seed):
    random = Random(seed)
    for _ in range(25):
        freq = random.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"])
        clauses = {"FREQ": [freq], "INTERVAL": [random.choice([1, 11, 13])]}
        ordinal = random.choice(["", "2", "-1"]) if freq in ("YEARLY", "MONTHLY") else ""
        clauses |= random.choice(
            [
                {},
                {"BYDAY": [ordinal + day for day in some(random, naive.WEEKDAYS)]},
                {"BYMONTHDAY": some(random, [1, 13, 28, -1]), "BYHOUR": some(random, range(24))},
                {"BYMONTH": some(random, range(1, 13)), "BYSECOND": some(random, range(60))},
            ][: 2 if freq in ("MINUTELY", "SECONDLY") else 4]
        )
        if freq in ("YEARLY", "MONTHLY") and "BYDAY" in clauses and random.random() < 0.5:
            clauses["BYSETPOS"] = [1, -1, 3]
        start = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(random.randrange(28), random.randrange(86400))
        in_rfc = clauses | ({"BYDAY": [day[:-1] for day in clauses["BYDAY"]]} if "BYDAY" in clauses else {})

        expected = list(islice(rrulestr(naive.text_of(in_rfc), dtstart=start), 12))

        rule = parse(naive.text_of(clauses), start=start)
        assert following(rule, start - SECOND, 12) == expected, (clauses, start)


@seeds
def test_times_rise_strictly_and_do_not_depend_on_where_the_search_starts(seed):
    random = Random(seed)
    for _ in range(25):
        zone, after = near_a_change(random)
        texts, start = any_union(random), after - timedelta(days=3)
        rule = parse(" || ".join(texts), tz=zone, start=start)
        times = following(rule, after.astimezone(zone), 120)
        context = (texts, zone, after)

        for earlier, later in pairwise([after, *times]):
            assert earlier < later, context
            between = (earlier + (later - SECOND - earlier) * random.random()).astimezone(zone)
            assert rule.next_after(between) == later, context
            assert later.utcoffset() == later.astimezone(zone).utcoffset(), context

        first, last = sorted(random.sample(range(len(times)), 2))
        assert rule.count_between(after, times[-1]) == len(times), context
        assert rule.count_between(times[first], times[last] - SECOND) == last - first - 1, context
        if times[-1] - after < timedelta(days=40):
            seconds = sum(1 << (time - after - timedelta(microseconds=1)) // SECOND for time in times)
            assert rule.seconds_between(after, times[-1]) == seconds, context
        assert rule.last_between(after, times[last] - SECOND) == times[last - 1], context
        alone = {time for text in texts for time in following(parse(text, tz=zone, start=start), after, 120)}
        assert list(takewhile(times[-1].__ge__, sorted(alone))) == times, context
