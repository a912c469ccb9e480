"""The layout of a job file, which reading, writing and the JSON Schema share."""

from scheduling.definitions import (
    CalendarDefinition,
    ChainDefinition,
    ClassDefinition,
    Definition,
    JobDefinition,
    LockDefinition,
    OrderDefinition,
)

SECTIONS: dict[str, type[Definition]] = {
    "classes": ClassDefinition,
    "locks": LockDefinition,
    "calendars": CalendarDefinition,
    "jobs": JobDefinition,
    "chains": ChainDefinition,
    "orders": OrderDefinition,
}
OWNED = ("jobs", "chains")
# TOML has no null, so these keys may also be written as JSON text.
JSON_KEYS = ("params", "args")

# Where a definition stands in a file: ("jobs", NAME), or ("orders", CHAIN, ID).
Address = tuple[str, ...]
