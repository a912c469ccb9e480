"""The limits that keep the work for any one schedule under a second."""

MAX_LENGTH = 10_000  # characters in one text
MAX_PARTS = 50  # schedules joined by ||
MAX_DEPTH = 10  # calendars inside calendars

# Calendar strings are charged for each use, since a few nested ones can multiply into thousands.
MAX_WEIGHT = 100
CHARACTERS_PER_WEIGHT = 500
HEAVY = 10  # a named frequency, or an INTERVAL under HOURLY or finer

SEARCH_YEARS = 400  # the Gregorian calendar then repeats
SEARCH_YEARS_WITH_NAMES = 100
