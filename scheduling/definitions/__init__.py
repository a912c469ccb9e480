"""The keys that people write, with what each needs and affects, and the form in which they are stored.

It validates without a database; `scheduling.catalog` checks what the keys refer to. Importing this package
does not load pydantic, so the models can name definitions that a process may never read.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scheduling.definitions.kinds import KINDS

if TYPE_CHECKING:
    from scheduling.definitions import versions
    from scheduling.definitions.base import Definition
    from scheduling.definitions.bundle import Bundle, Entry
    from scheduling.definitions.chain import ChainDefinition, OrderDefinition, Step
    from scheduling.definitions.job import DEFAULT_CLASS, KEYS, JobDefinition
    from scheduling.definitions.resources import CalendarDefinition, ClassDefinition, LockDefinition
    from scheduling.definitions.timing import Timing

__all__ = [
    "DEFAULT_CLASS",
    "KEYS",
    "KINDS",
    "Bundle",
    "CalendarDefinition",
    "ChainDefinition",
    "ClassDefinition",
    "Definition",
    "Entry",
    "JobDefinition",
    "LockDefinition",
    "OrderDefinition",
    "Step",
    "Timing",
    "versions",
]

_MODULES = ("base", "timing", "job", "chain", "resources", "bundle")


def __getattr__(name: str) -> Any:
    """Load a definition's module when one of its names is first used."""
    if name == "versions":
        return import_module(f"{__name__}.versions")
    for module in _MODULES if name in __all__ else ():
        if name in (names := vars(import_module(f"{__name__}.{module}"))):
            return globals().setdefault(name, names[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
