"""The form for a job's declared inputs. Its fields only take text: the operation judges it."""

from typing import Any

from django import forms

from scheduling import access
from scheduling.admin.buttons import Question
from scheduling.db import clock
from scheduling.definitions.inputs import Input
from scheduling.models import Maintenance
from scheduling.operations.runs import Wish

PREFIX = "params."


class RunForm(Question):
    """Several jobs at once run with their defaults."""

    def add_fields(self) -> None:
        if len(self.rows) == 1 and (definition := self.rows[0].definition).inputs:
            usual = definition.arguments(None, None)[1]
            for name, declared in definition.inputs.items():
                self.fields[PREFIX + name] = _field(name, declared, usual.get(name))
        if access.permits(self.user, "change_maintenance") and Maintenance.is_on_at(clock.now()):
            self.fields["force"] = forms.BooleanField(label="Start despite maintenance", required=False)

    def values_for(self, row: Any) -> dict[str, Any]:
        params = {
            key.removeprefix(PREFIX): value for key, value in self.cleaned_data.items() if key != "force"
        }
        return {"wish": Wish(params=params, despite_maintenance=self.cleaned_data.get("force", False))}


def _field(name: str, declared: Input, initial: Any) -> forms.Field:
    label = f"{name} (required)" if declared.required else name
    options: dict[str, Any] = {
        "label": label,
        "help_text": declared.help,
        "initial": initial,
        "required": False,
    }
    if declared.type == "boolean" and (initial is not None or not declared.required):
        return forms.BooleanField(**options)
    choices = [declared.read(each) for each in declared.choices] or (
        [True, False] if declared.type == "boolean" else []
    )
    widget: forms.Widget
    if choices:
        widget = forms.Select(
            choices=[*([("", "")] if initial is None else []), *((each, str(each)) for each in choices)]
        )
    elif declared.type == "date":
        widget = forms.DateInput({"type": "date"})
    elif declared.type == "text":
        widget = forms.TextInput()
    else:
        widget = forms.NumberInput({"step": 1 if declared.type == "integer" else "any"})
    return forms.CharField(widget=widget, **options)
