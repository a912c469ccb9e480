"""Drafts held to the same validation as any job file, so that what an importer prints can be applied."""

from datetime import datetime

from scheduling.definitions import CalendarDefinition, Definition, Timing
from scheduling.errors import InvalidError
from scheduling.files.reading import read_entry
from scheduling.files.sections import Address
from scheduling.files.writing import inline
from scheduling.importers.translation import Draft, Translation
from scheduling.rules import RuleError
from scheduling.timetables import Timetable, Timetables, defaults


def check(translation: Translation, now: datetime) -> dict[Address, Timetable]:
    """Take out each key that would be refused, with a note. Returns each scheduled draft's timetable."""
    definitions = {address: _definition(draft) for address, draft in translation.drafts.items()}
    timetables = Timetables()
    timetables.calendars = {
        address[-1]: definition
        for address, definition in definitions.items()
        if isinstance(definition, CalendarDefinition)
    }
    found: dict[Address, Timetable] = {}
    for address, definition in definitions.items():
        draft = translation.drafts[address]
        if address[0] == "orders" and definitions["chains", address[1]] is None:
            draft.leave_out("Its chain is left out.")
        if isinstance(definition, Timing) and (timetable := _timetable(draft, definition, timetables, now)):
            found[address] = timetable
    return found


def _definition(draft: Draft) -> Definition | None:
    while True:
        try:
            return read_entry(draft.address, draft.written_keys()).definition
        except InvalidError as error:
            problem = error.problems[0]
        key, reason = problem.field.partition(".")[0], f"{problem.field}: {problem.message}".lstrip(": ")
        if key not in draft.keys:
            draft.leave_out(reason)
            return None
        draft.differs(f"Written without {key} = {inline(draft.keys.pop(key)):.200}, because of {reason}")


def _timetable(draft: Draft, given: Timing, timetables: Timetables, now: datetime) -> Timetable | None:
    if not given.schedule:
        return None
    try:
        timetable = timetables.of(defaults.with_defaults(given, None, timetables, now))
        if timetable.next_after(now):
            return timetable
        reason = "It has no due time left."
    except RuleError as error:
        reason = str(error)
    draft.differs(f"Written without its schedule {given.schedule!r:.200}. {reason}")
    for key in ("schedule", "dialect", "start_at", "end_at"):
        draft.keys.pop(key, None)
    return None
