"""What SQL text that is not replayed seems to do to pg_cron's jobs."""

import re
from collections.abc import Collection

_CRON = r"""\bcron"?\s*+\.\s*+"?"""
_SCHEDULES = re.compile(rf"{_CRON}schedule\w*+\W?\s*+\(|\b(into|copy)\s++\W?{_CRON}job\b", re.IGNORECASE)
_CHANGES = re.compile(
    rf"{_CRON}(unschedule|alter_job)\b|\bdrop\s++extension\s[^;]{{0,100}}pg_cron"
    rf"|\b(update|delete\s++from|merge\s++into|truncate|table)\s++(only\s++)?\W?{_CRON}job\b",
    re.IGNORECASE,
)


def changes_jobs(text: str) -> bool:
    """Whether it may change or remove jobs whose names it does not spell out."""
    return bool(_CHANGES.search(text))


def steers_jobs(text: str, routines: Collection[str] = ()) -> bool:
    """Whether it schedules, changes or removes jobs, itself or through one of these routines."""
    if routines and any(name in routines for name in called_names(text)):
        return True
    return bool(_SCHEDULES.search(text)) or changes_jobs(text)


def quoted_names(text: str) -> set[str]:
    """Every short text between two quotes, any of which may be a job's name."""
    return set(re.findall(r"(?<=['\"$])[^'\"$\n]{1,200}+(?=['\"$])", text))


def called_names(text: str) -> set[str]:
    return {name.lower() for name in re.findall(r"""\b(\w++)"?\s*+\(""", text)}
