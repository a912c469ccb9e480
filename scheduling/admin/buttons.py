"""Offers an operation on a row: as a button on the row's page, a URL and a bulk action.

A page first says what it would do to each row, and remembers the version of each that it has described.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils import timezone

from scheduling import operations
from scheduling.access.users import Viewer
from scheduling.errors import HorologError

CONFIRMED = "confirmed"


class Question(forms.Form):
    """`rows` are those that the operation is for, and `user` is who asks."""

    def __init__(self, data: Any, rows: Sequence[Any] = (), user: Viewer = None, **options: Any) -> None:
        super().__init__(data, label_suffix="", **options)
        self.rows, self.user = rows, user
        self.add_fields()

    def add_fields(self) -> None:
        """Add those that depend on the rows."""

    def values_for(self, row: Any) -> dict[str, Any]:
        """The operation's keywords."""
        return self.cleaned_data

    def field_for(self, key: str) -> str | None:
        """The field whose value a refusal names by this key."""
        return key if key in self.fields else None

    def note_refusal(self, error: HorologError) -> None:
        """Called before the form is shown again with this refusal."""


@dataclass(frozen=True)
class Button:
    """`perform` takes the row, the actor and the form's values. `effect` takes the row and the user.

    If no row has an effect to tell of and the form has no fields, it is done at one click.
    """

    name: str
    label: str
    done: str
    #: Any one of these will do; with none, everybody may.
    permissions: tuple[str, ...]
    perform: Callable[..., object]
    effect: Callable[[Any, Any], str]
    applies: Callable[[Any], object] = lambda row: True
    form: type[Question] = Question
    tone: str = ""
    #: It always has an effect to tell of, so the row's page need not work that out.
    always_asks: bool = False


def moment_field(label: str, help_text: str = "", required: bool = True) -> forms.DateTimeField:
    widget = forms.DateTimeInput({"type": "datetime-local", "step": 1}, format="%Y-%m-%dT%H:%M:%S")
    return forms.DateTimeField(
        label=label, help_text=help_text, required=required, widget=widget, validators=[_check_year]
    )


def _check_year(moment: Any) -> None:
    if not 1900 <= moment.year <= 9000:
        raise forms.ValidationError("The year must be from 1900 to 9000.")


def reason_field(help_text: str) -> forms.CharField:
    return forms.CharField(required=False, max_length=operations.LONGEST_REASON, help_text=help_text)


class PauseForm(Question):
    reason = reason_field("Whoever wonders why nothing ran will read this.")
    until = moment_field("Until", required=False)

    def add_fields(self) -> None:
        zone = timezone.get_current_timezone_name()
        self.fields[
            "until"
        ].help_text = f"In {zone}. It then resumes by itself; without an end, a person resumes it."
        paused = [
            row for row in self.rows if getattr(row, "paused", False) or getattr(row, "state", "") == "paused"
        ]
        if paused or self.data.get("shorten"):
            self.fields["shorten"] = forms.TypedMultipleChoiceField(
                choices=[(row.pk, str(row)) for row in paused],
                coerce=int,
                required=False,
                widget=forms.CheckboxSelectMultiple,
                label="Shorten the pause of",
                help_text="Each that you do not tick keeps its pause, if that is the longer one.",
            )

    def values_for(self, row: Any) -> dict[str, Any]:
        return self.cleaned_data | {"shorten": row.pk in self.cleaned_data.get("shorten", ())}
