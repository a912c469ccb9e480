"""What applying changed, or would change, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from scheduling.catalog import Difference, Report
from scheduling.files.writing import inline

MARKS = {"created": "+", "changed": "~", "retired": "-"}


def describe(report: Report, *, dry_run: bool) -> Iterator[str]:
    for difference in report.differences:
        yield f"{MARKS[difference.action]} {difference.section} {difference.name}"
        if dry_run or difference.action == "changed":
            yield from (f"    {line}" for line in _details(difference))
        if difference.state:
            yield f"    {difference.state}"
    counts = Counter(difference.action for difference in report.differences)
    summary = ", ".join(
        [*(f"{counts[action]} {action}" for action in MARKS), f"{report.unchanged} unchanged"]
    )
    yield f"Dry run, nothing was stored: {summary}." if dry_run else f"{summary}."


def _details(difference: Difference) -> Iterator[str]:
    old, new = difference.old, difference.new
    if difference.action == "created":
        yield from (f"{key} = {inline(value)}" for key, value in new.items())
    elif difference.action == "changed":
        yield from (f"{key}: {_value(old.get(key))} -> {_value(new.get(key))}" for key in old | new)
    for key, (said, stored) in difference.drift.items():
        yield f"drift: {key} was edited outside its file, from {_value(said)} to {_value(stored)}"
    if difference.old_due != difference.new_due:
        if difference.action != "created":
            yield f"was due: {moments(difference.old_due)}"
        if difference.action != "retired":
            yield f"now due: {moments(difference.new_due)}"


def _value(value: object) -> str:
    return "(default)" if value is None else inline(value)


def moments(times: Sequence[datetime]) -> str:
    return ", ".join(f"{time:%a} {time.isoformat(' ', 'seconds')}" for time in times) or "never"
