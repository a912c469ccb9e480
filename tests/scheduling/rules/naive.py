"""The calendar language evaluated the slow and obvious way, sharing no code with the engine.

A schedule is a dict from keyword to values. Each day, or each minute, is tested in turn.
"""

from calendar import isleap, monthrange
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby, product

WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
DAY_CLAUSES = {"BYWEEKNO", "BYYEARDAY", "BYDATE", "BYMONTHDAY", "BYDAY"}
SET_OPERATORS = {"INCLUDE", "EXCLUDE", "INTERSECT"}
MINUTE = timedelta(minutes=1)

CALENDARS = {
    "feasts": ("FREQ=YEARLY;BYDATE=0101,0501,1225", lambda d: (d.month, d.day) in [(1, 1), (5, 1), (12, 25)]),
    "ends": ("FREQ=MONTHLY;BYMONTHDAY=-1,15", lambda d: d.day in (15, monthrange(d.year, d.month)[1])),
    "fridays": ("FREQ=WEEKLY;BYDAY=FRI", lambda d: d.weekday() == 4),
    "terms": ("FREQ=YEARLY;BYDATE=0210,0610,1010;PERIODS=3", lambda d: d.day == 10 and d.month % 4 == 2),
}
NAMED = {name: text for name, (text, _) in CALENDARS.items()}

# Each BYDATE entry's month and day, and the first and last day that it covers, counted from that date.
DATES = {
    "0229": (2, 29, 0, 0),
    "1230+SPAN:5D": (12, 30, 0, 4),
    "0102-SPAN:1W": (1, 2, -6, 0),
    "0301^SPAN:4D": (3, 1, -2, 2),
    "1231+376D": (12, 31, 376, 376),
    "0105-OFFSET:53W": (1, 5, -371, -371),
}


def text_of(clauses):
    return ";".join(f"{keyword}={','.join(map(str, values))}" for keyword, values in clauses.items())


def period_number(clauses, day, start):
    """Which period holds the day; the start's is 0."""
    match clauses["FREQ"][0]:
        case "YEARLY":
            return (day.isocalendar().year if "BYWEEKNO" in clauses else day.year) - start.year
        case "MONTHLY":
            return (day.year - start.year) * 12 + day.month - start.month
        case "WEEKLY":
            return ((day - start).days + start.weekday()) // 7
        case "terms":
            return terms_begun(day) - terms_begun(start)
    return (day - start).days


def terms_begun(day):
    return day.year * 3 + sum((day.month, day.day) >= (month, 10) for month in (2, 6, 10))


def is_listed(values, number, total):
    return number in values or number - total - 1 in values


def on_date(entry, day):
    month, number, first, last = DATES[entry]
    origins = (day - timedelta(offset) for offset in range(first, last + 1))
    return any((origin.month, origin.day) == (month, number) for origin in origins)


def on_weekday(entry, day, period):
    if WEEKDAYS[day.weekday()] != entry[-3:]:
        return False
    return not entry[:-3] or int(entry[:-3]) in (
        (day - period[0]).days // 7 + 1,
        -((period[-1] - day).days // 7) - 1,
    )


def passes(clauses, day, period):
    iso = day.isocalendar()
    tests = {
        "BYMONTH": lambda months: day.month in months and ("BYWEEKNO" not in clauses or iso.year == day.year),
        "BYWEEKNO": lambda weeks: is_listed(weeks, iso.week, date(iso.year, 12, 28).isocalendar().week),
        "BYYEARDAY": lambda days: is_listed(days, day.timetuple().tm_yday, 365 + isleap(day.year)),
        "BYMONTHDAY": lambda days: is_listed(days, day.day, monthrange(day.year, day.month)[1]),
        "BYDATE": lambda entries: any(on_date(entry, day) for entry in entries),
        "BYDAY": lambda entries: any(on_weekday(entry, day, period) for entry in entries),
    }
    return all(tests[keyword](values) for keyword, values in clauses.items() if keyword in tests)


def is_in(references, day):
    pairs = (reference.removesuffix("D").partition("+")[::2] for reference in references)
    return any(CALENDARS[name][1](day - timedelta(int(offset or 0))) for name, offset in pairs)


def is_selected(clauses, day, period, start):
    freq = clauses["FREQ"][0]
    selected = passes(clauses, day, period)
    if freq in ("YEARLY", "MONTHLY", "WEEKLY", "terms") and not DAY_CLAUSES & clauses.keys():
        if "INCLUDE" in clauses:
            selected = False
        elif not SET_OPERATORS & clauses.keys():
            selected &= {
                "YEARLY": day.day == start.day and ("BYMONTH" in clauses or day.month == start.month),
                "MONTHLY": day.day == start.day,
                "WEEKLY": day.weekday() == start.weekday(),
                "terms": day == period[0],
            }[freq]
    if freq == "MONTHLY" and day.month not in clauses.get("BYMONTH", [day.month]):
        return False
    selected = (selected or is_in(clauses.get("INCLUDE", []), day)) and not is_in(
        clauses.get("EXCLUDE", []), day
    )
    return selected and ("INTERSECT" not in clauses or is_in(clauses["INTERSECT"], day))


def instant_at(wall, zone):
    """The first pass of a repeated time, and the end of the gap for a missing one."""
    while (instant := wall.replace(tzinfo=zone).astimezone(UTC)).astimezone(zone).replace(
        tzinfo=None
    ) != wall:
        wall = wall.replace(second=0) + MINUTE
    return instant


def daily_or_coarser(clauses, start, zone, until, margin=380):
    """The due times from the naive `start` to the instant `until`. `margin` days must cover a period."""
    first = start.date() - timedelta(margin)
    days = [first + timedelta(n) for n in range((until.date() - first).days + margin + 1)]
    fields = (("BYHOUR", start.hour), ("BYMINUTE", start.minute), ("BYSECOND", start.second))
    times = sorted(time(*parts) for parts in product(*(clauses.get(key, [own]) for key, own in fields)))
    first_term = int(not CALENDARS["terms"][1](start))
    found = set()
    for number, group in groupby(days, lambda day: period_number(clauses, day, start.date())):
        term = (number - first_term) % 3 + 1
        if number % clauses.get("INTERVAL", [1])[0] or term not in clauses.get("BYPERIOD", [term]):
            continue
        period = list(group)
        walls = [
            datetime.combine(d, t) for d in period if is_selected(clauses, d, period, start) for t in times
        ]
        if "BYSETPOS" in clauses:
            walls = [wall for n, wall in enumerate(walls, 1) if is_listed(clauses["BYSETPOS"], n, len(walls))]
        found.update(instant_at(wall, zone) for wall in walls)
    floor = instant_at(start, zone)
    return sorted(instant for instant in found if floor <= instant <= until)


def sub_daily(clauses, start, zone, until):
    """The same for HOURLY and MINUTELY."""
    hourly = clauses["FREQ"] == ["HOURLY"]
    instant = instant_at(start, zone)
    origin = instant - instant.astimezone(zone).minute * MINUTE if hourly else instant
    minutes = clauses.get("BYMINUTE", [start.minute] if hourly else range(60))
    found = []
    while instant <= until:
        local = instant.astimezone(zone)
        number = (instant - origin) // (60 * MINUTE if hourly else MINUTE)
        on_time = local.minute in minutes and local.hour in clauses.get("BYHOUR", range(24))
        on_grid = number % clauses.get("INTERVAL", [1])[0] == 0
        if on_time and on_grid and is_selected(clauses, local.date(), [], start):
            found.append(instant)
        instant += MINUTE
    return found
