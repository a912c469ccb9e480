"""What people write, validated without a database. `scheduling.catalog` checks references and stores it."""

from scheduling.definitions.base import Definition
from scheduling.definitions.bundle import Bundle, Entry
from scheduling.definitions.chain import ChainDefinition, OrderDefinition, Step
from scheduling.definitions.job import DEFAULT_CLASS, KINDS, JobDefinition, Timing
from scheduling.definitions.resources import CalendarDefinition, ClassDefinition, LockDefinition

__all__ = [
    "DEFAULT_CLASS",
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
