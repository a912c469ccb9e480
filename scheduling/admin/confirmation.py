"""Carries out a button: it asks first, refuses what was asked from a stale page, and reports."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest

from scheduling import access
from scheduling.access.audit import Actor
from scheduling.admin.buttons import CONFIRMED, Button
from scheduling.errors import HorologError, InvalidError

MOST_REFUSALS_SHOWN = 10


class Described(NamedTuple):
    row: Any
    effect: str
    #: The row's id and version, as the page sends them back.
    seen: str


def seen_mark(row: Any) -> str:
    return f"{row.pk}:{access.version_of(row)}"


def actor_of(request: HttpRequest, row: Any = None) -> Actor:
    """The user, with the version of this row that their page showed."""
    marks = dict(mark.partition(":")[::2] for mark in request.POST.get("seen", "").split())
    return Actor.of(request.user, "admin", marks.get(str(row.pk), "") if row else "")


class Asking:
    """One request about a button and some rows."""

    def __init__(self, request: HttpRequest, button: Button, rows: Sequence[Any]) -> None:
        self.request, self.button, self.rows = request, button, rows
        self.form = button.form(request.POST if CONFIRMED in request.POST else None, rows, request.user)
        self.results: list[object] = []

    @property
    def described(self) -> list[Described]:
        return [
            Described(row, self.button.effect(row, self.request.user), seen_mark(row)) for row in self.rows
        ]

    @property
    def needs_a_page(self) -> bool:
        if self.button.always_asks or self.form.fields:
            return True
        return any(self.button.effect(row, self.request.user) for row in self.rows)

    def carry_out(self) -> bool:
        """Do it if it is confirmed, or needs no page. False if the page is to be shown, perhaps again."""
        if self.request.method != "POST" or (not self.form.is_bound and self.needs_a_page):
            return False
        if self.form.is_bound and not self.form.is_valid():
            return False
        refusals = [refusal for row in self.rows if (refusal := self._perform(row))]
        if self.results:
            self._report(refusals)
        else:
            self._blame(refusals)
        return bool(self.results)

    def _perform(self, row: Any) -> HorologError | None:
        actor = actor_of(self.request, row)
        try:
            access.require_unchanged(actor, row)  # for operations that take no lock on it
            values = self.form.values_for(row) if self.form.is_bound else {}
            self.results.append(self.button.perform(row, actor, **values))
        except HorologError as error:
            return error
        return None

    def _report(self, refusals: list[HorologError]) -> None:
        what = f"{len(self.results)} of {len(self.rows)}" if self.rows[1:] else self.rows[0]
        level = messages.WARNING if refusals else messages.SUCCESS
        messages.add_message(self.request, level, f"{self.button.done}: {what}.")
        for refusal in list(dict.fromkeys(map(str, refusals)))[:MOST_REFUSALS_SHOWN]:
            messages.error(self.request, f"Refused: {refusal}")

    def _blame(self, refusals: list[HorologError]) -> None:
        """Put the refusals on the form, which keeps what was typed."""
        if not self.form.is_bound:
            self.form = self.button.form({}, self.rows, self.request.user)
        for error in list({str(error): error for error in refusals}.values())[:MOST_REFUSALS_SHOWN]:
            self.form.note_refusal(error)
            for problem in error.problems if isinstance(error, InvalidError) else ():
                field = self.form.field_for(problem.field)
                self.form.add_error(field, problem.message if field else f"Refused: {problem}")
            if not isinstance(error, InvalidError):
                self.form.add_error(None, f"Refused: {error}")
