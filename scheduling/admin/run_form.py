"""The form for a job's declared inputs. Its fields only take text: the operation judges it."""

from typing import Any

from django import forms
from django.db.models import Max

from scheduling import access
from scheduling.admin.buttons import Question
from scheduling.db import clock
from scheduling.definitions.inputs import Input
from scheduling.models import Maintenance
from scheduling.operations.runs import Wish

PREFIX = "params."


class RunForm(Question):
    """Several jobs at once run with their defaults."""

    _last_seen: int | None = None

    def add_fields(self) -> None:
        if len(self.rows) == 1 and (definition := self.rows[0].definition).inputs:
            usual = definition.arguments(None, None)[1]
            for name, declared in definition.inputs.items():
                # What is filled in would override what the jobs before it return.
                initial = None if definition.after else usual.get(name)
                self.fields[PREFIX + name] = _field(name, declared, initial, bool(definition.after))
            self._remember_last_run()
        if access.permits(self.user, "change_maintenance") and Maintenance.is_on_at(clock.now()):
            self.fields["force"] = forms.BooleanField(label="Start despite maintenance", required=False)

    def values_for(self, row: Any) -> dict[str, Any]:
        typed = self.cleaned_data
        params = {key.removeprefix(PREFIX): value for key, value in typed.items() if key.startswith(PREFIX)}
        force = typed.get("force", False)
        return {"wish": Wish(params=params, despite_maintenance=force, last_seen=self._last_seen)}

    def _remember_last_run(self) -> None:
        """Read the last run that the page knew of, and have the next page know of the present one."""
        last = self.rows[0].runs.aggregate(last=Max("pk"))["last"] or 0
        self.fields["last_seen"] = forms.IntegerField(widget=forms.HiddenInput, initial=last, required=False)
        if (sent := str(self.data.get("last_seen", ""))).isdecimal():
            self._last_seen = int(sent[:18])
            self.data = {key: self.data[key] for key in self.data} | {"last_seen": last}


def _field(name: str, declared: Input, initial: Any, may_stay_open: bool) -> forms.Field:
    label = f"{name} (required)" if declared.required else name
    options: dict[str, Any] = {
        "label": label,
        "help_text": declared.help,
        "initial": initial,
        "required": False,
    }
    if declared.type == "boolean" and (initial is not None or not (declared.required or may_stay_open)):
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
