"""A translation as a job file, and as a report by which a person can check it."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from scheduling import conf
from scheduling.files.differences import moments
from scheduling.files.sections import SECTIONS
from scheduling.files.writing import comment, write_table
from scheduling.importers.checking import check
from scheduling.importers.translation import Draft, Translation
from scheduling.rules import parse_zone

TIMES_SHOWN = 3


class Output:
    def __init__(self, translation: Translation, now: datetime) -> None:
        self._notes, self._now = translation.notes, now
        self._timetables = check(translation, now)
        order = list(SECTIONS)
        self._drafts = sorted(translation.drafts.values(), key=lambda draft: order.index(draft.address[0]))

    def job_file(self) -> str:
        heading = comment("\n".join(map(str, self._notes)))
        return "\n\n".join(filter(None, [heading, *map(_table, self._drafts)]))

    def report(self) -> Iterator[str]:
        for draft in self._drafts:
            keys = draft.written_keys()
            held = next((state for state in ("paused", "suspended") if keys.get(state)), "")
            state = "left out" if draft.is_left_out else held
            label = f"{SECTIONS[draft.address[0]].section} {', '.join(draft.address[1:])}"
            yield f"{label} ({draft.place}){f': {state.upper()}' if state else ''}"
            yield from (f"    {line}" for line in (*self._timing(draft), *draft.notes))
        yield from map(str, self._notes)
        written = [draft for draft in self._drafts if not draft.is_left_out]
        left_out = len(self._drafts) - len(written) + sum(note.kind == "left out" for note in self._notes)
        differing = sum(bool(draft.differences) for draft in written)
        yield f"{len(written)} written, {differing} of them with a difference to review; {left_out} left out."

    def _timing(self, draft: Draft) -> Iterator[str]:
        if (timetable := self._timetables.get(draft.address)) and (rule := timetable.rule):
            count = 1 if draft.keys.get("mode") == "single" else TIMES_SHOWN
            times = list(islice(timetable.after(self._now), count))
            zone = parse_zone(draft.keys.get("timezone", conf.time_zone()))
            yield f"Due {'once, ' * (count == 1)}{rule.describe()} ({zone})"
            yield f"Next: {moments(times)}"
        elif repeat := draft.keys.get("repeat"):
            yield f"Starts again {repeat} after each run has ended"
        elif draft.address[0] == "jobs":
            yield "Starts when an order waits" if draft.keys.get("order") else "Starts only on demand"


def _table(draft: Draft) -> str:
    table = write_table(draft.address, draft.written_keys())
    heading = comment("\n".join(map(str, draft.notes)) or draft.place)
    return f"{heading}\n{comment(table) if draft.is_left_out else table}"
