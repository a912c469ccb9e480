"""The rule engine: a schedule's text and an instant in, due times out.

It imports no Django and reads no clock.
"""

from .calendars.build import Days, Named
from .errors import RuleError
from .parsing import DIALECTS, counts_periods, parse, referenced_names
from .rule import Rule
from .text import normalise
from .zones import parse_zone

__all__ = [
    "DIALECTS",
    "Days",
    "Named",
    "Rule",
    "RuleError",
    "counts_periods",
    "normalise",
    "parse",
    "parse_zone",
    "referenced_names",
]
