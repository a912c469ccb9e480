"""Errors whose text is written for the person who caused them."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class HorologError(Exception):
    """A request that cannot be met; entry points show its text and no traceback."""


class NotFoundError(HorologError):
    """No such object exists, or the asker may not see it."""


class ForbiddenError(HorologError):
    """The asker may see the object but not do this to it."""


class ConflictError(HorologError):
    """What was to be created exists already."""


class ChangedError(ConflictError):
    """What the asker was looking at has changed since, so nothing was done."""


class RepeatError(ConflictError):
    """A run with the same values was just started, and the asker has not said that they want another."""

    def __init__(self, run_id: int) -> None:
        self.run_id = run_id
        super().__init__(
            f"Run {run_id} was just started with these values. Send the form again only if you want another."
        )


@dataclass(frozen=True)
class Problem:
    section: str
    name: str
    field: str
    message: str
    place: str = ""

    def __str__(self) -> str:
        subject = f"{self.section} {self.name!r}" if self.name else self.section
        return ": ".join(part for part in (self.place, subject, self.field, self.message) if part)


class InvalidError(HorologError):
    """Definitions were refused, and nothing was stored."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest spelling, or else a short list of choices."""
    choices = sorted(known)
    if nearest := get_close_matches(wrong, choices, n=1):
        return f" Did you mean {nearest[0]!r}?"
    return f" Choose from: {', '.join(choices)}." if 0 < len(choices) <= 12 else ""


def one_line(error: BaseException) -> str:
    """The error's whole text, on one line."""
    return " ".join(str(error).split())
