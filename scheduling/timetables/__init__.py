"""A definition's due times: its rule, with the stored calendars, and the defaults fixed on saving.

It reads calendars from the database and writes nothing.
"""

from scheduling.timetables.timetable import INSTANT, Timetable, Timetables, localise, meets_windows

__all__ = ["INSTANT", "Timetable", "Timetables", "localise", "meets_windows"]
