"""Offers an operation on a row: as a button on the row's page, a URL and a bulk action."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils import timezone

from scheduling import operations

CONFIRMED = "confirmed"


class Question(forms.Form):
    def __init__(self, data: Any, rows: Sequence[Any] = (), **options: Any) -> None:
        super().__init__(data, label_suffix="", **options)


@dataclass(frozen=True)
class Button:
    """`perform` takes the row, the actor and the form's values. With a `question`, a page asks first."""

    name: str
    label: str
    done: str
    permission: str
    perform: Callable[..., object]
    applies: Callable[[Any], object] = lambda row: True
    question: str = ""
    form: type[Question] = Question
    in_bulk: bool = True
    tone: str = ""
    #: What a person must know of a row beforehand. If there is anything, a page asks first.
    details: Callable[[Any], str] = lambda row: ""

    def asks(self, rows: Sequence[Any]) -> bool:
        return bool(self.question or any(map(self.details, rows)))

    def form_for(self, request: HttpRequest, rows: Sequence[Any]) -> Question:
        return self.form(request.POST if CONFIRMED in request.POST or not self.asks(rows) else None, rows)


def moment_field(label: str, help_text: str = "", required: bool = True) -> forms.DateTimeField:
    widget = forms.DateTimeInput({"type": "datetime-local", "step": 1}, format="%Y-%m-%dT%H:%M:%S")
    return forms.DateTimeField(
        label=label, help_text=help_text, required=required, widget=widget, validators=[_check_year]
    )


def _check_year(moment: Any) -> None:
    if not 1900 <= moment.year <= 9000:
        raise forms.ValidationError("The year must be from 1900 to 9000.")


class PauseForm(Question):
    reason = forms.CharField(
        required=False,
        max_length=operations.LONGEST_REASON,
        widget=forms.TextInput({"autofocus": True}),
        help_text="Whoever wonders why nothing ran will read this.",
    )
    until = moment_field("Until", required=False)

    def __init__(self, data: Any, rows: Sequence[Any]) -> None:
        super().__init__(data, rows)
        zone = timezone.get_current_timezone_name()
        self.fields[
            "until"
        ].help_text = f"In {zone}. It then resumes by itself; without an end, a person resumes it."
