"""The keys that people write, with what each needs and affects, and the form in which they are stored.

It validates without a database; `scheduling.catalog` checks what the keys refer to.
"""

from scheduling.definitions.base import Definition
from scheduling.definitions.bundle import Bundle, Entry
from scheduling.definitions.chain import ChainDefinition, OrderDefinition, Step
from scheduling.definitions.job import DEFAULT_CLASS, KEYS, KINDS, JobDefinition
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
]
