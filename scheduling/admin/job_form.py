"""The job form: its layout, the choice of a kind, and what it offers while one types."""

import json
import zoneinfo
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.utils import timezone

from scheduling import access, catalog, conf, registry
from scheduling.access.users import User
from scheduling.admin.editing import DefinitionForm
from scheduling.definitions import DEFAULT_CLASS, KEYS, KINDS, Timing
from scheduling.definitions.traits import Topic
from scheduling.errors import HorologError
from scheduling.models import Grant, Job, ProcessClass
from scheduling.rules import RuleError
from scheduling.rules.lists import TYPES
from scheduling.timetables import defaults, previews

CHIEF_KEYS = {"procedure": ["procedure.code"], "http": ["http.url", "http.method"]}
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def _layout() -> dict[str, tuple[str, ...]]:
    """The keys under each topic. A kind's table shows its chief keys at the top, and the rest as input."""
    layout = {str(topic): [name for name, key in KEYS.items() if key.topic == topic] for topic in Topic}
    timing = [name for name in layout[Topic.MAIN] if name in Timing.model_fields]
    tables = [name for name in layout[Topic.MAIN] if name in CHIEF_KEYS]
    work = [key for name in layout[Topic.MAIN] if name not in timing for key in CHIEF_KEYS.get(name, [name])]
    layout[Topic.MAIN] = list(dict.fromkeys(["name", "title", "kind", *work, *timing]))
    layout[Topic.INPUT][:0] = tables
    return {topic: tuple(names) for topic, names in layout.items()}


class JobForm(DefinitionForm):
    part = "jobs"
    layout = _layout()

    def __init__(self, data: Any, user: User, row: Any = None) -> None:
        super().__init__(data, user, row)
        kinds = [
            kind for kind in KINDS if access.permits(user, f"define_{kind}_job") or (row and row.kind == kind)
        ]
        self.fields["kind"] = forms.ChoiceField(
            label="kind",
            choices=[(kind, KINDS[kind].label) for kind in kinds],
            initial=row.kind if row else next(iter(kinds), None),
            widget=forms.RadioSelect,
            help_text="" if kinds else "You have no permission to define any kind of job. Ask a superuser.",
        )
        self.fields["timezone"].widget.attrs["placeholder"] = row.zone if row else conf.time_zone()
        for key, field in self.keys.items():
            if only_for := _kinds_of(key):
                field.widget.attrs["data-kinds"] = " ".join(only_for)
        self.drift = catalog.drift(row) if row else {}

    def stored_keys(self) -> dict[str, Any]:
        """A dialect that would be detected anyway is left open, so that another can be typed."""
        keys = super().stored_keys()
        with suppress(HorologError):
            undecided = {key: keys.get(key) for key in Timing.model_fields if key != "dialect"}
            if previews.preview(undecided, count=1).dialect == keys.get("dialect"):
                del keys["dialect"]
        return keys

    def suggestions(self) -> Mapping[str, Iterable[str]]:
        classes = {DEFAULT_CLASS, *ProcessClass.objects.values_list("name", flat=True)}
        connections = set(conf.resources("connection"))
        if not access.sees_all(self.user):
            classes &= {DEFAULT_CLASS, *access.granted(self.user, Grant.Kind.CLASS)}
            connections &= access.granted(self.user, Grant.Kind.CONNECTION)
        return {
            "python": registry.targets() if access.permits(self.user, "define_python_job") else (),
            "process_class": classes,
            "connection": connections,
            "timezone": _zones(),
        }

    def takes(self, key: str) -> bool:
        return not _kinds_of(key) or self.cleaned_data.get("kind") in _kinds_of(key)

    def is_set(self, field: forms.BoundField) -> bool:
        return field.name not in ("start_at", "owner") and super().is_set(
            field
        )  # these are filled in unasked

    def clean(self) -> dict[str, Any]:
        cleaned = super().clean()
        if not self.errors:
            self.definition_keys.setdefault(cleaned["kind"], "")  # so that the error names the empty field
        return cleaned

    def previews(self) -> list[tuple[str, dict[str, Any]]]:
        """What the typed keys mean, under no caption; or beside what is saved, if that differs."""
        old = self.row.definition.stored() if self.row else {}
        saved = _preview(old, self.row.full_name if self.row else "")
        try:
            typed = _preview(self._typed_timing(old), self._typed_name())
        except (HorologError, forms.ValidationError) as error:
            typed = {"error": " ".join(getattr(error, "messages", [str(error)]))}
        is_changed = self.row and _gist(saved) != _gist(typed)
        return [("As saved", saved), ("After saving", typed)] if is_changed else [("", typed)]

    def _typed_timing(self, old: dict[str, Any]) -> dict[str, Any]:
        """The keys that a preview goes by, with those that saving would keep or borrow."""
        new = {key: self.typed(key) for key in (*previews.KEYS, "after")}
        if new["after"] and not new["schedule"]:
            name = new["after"][0]
            [lender] = access.required_jobs(
                [name], self.row or Job(owner=self._typed_owner()), self.user
            ).values()
            return new | {key: lender.definition.stored().get(key) for key in Timing.model_fields}
        for key in ("start_at", "timezone"):
            new[key] = new[key] or old.get(key)
        if self.row and self["start_at"].data in ("", None, self.initial.get("start_at")):
            with suppress(RuleError):  # the preview names a wrong zone
                new["start_at"] = defaults.start_in(new["timezone"], self.row.definition, timezone.now())
        if new["schedule"] == old.get("schedule"):
            new["dialect"] = new["dialect"] or old.get("dialect")
        return new

    def _typed_owner(self) -> Any:
        users = get_user_model()
        if not access.sees_all(self.user):
            return self.row.owner if self.row else self.user
        return users._default_manager.filter(**{users.USERNAME_FIELD: self.typed("owner")}).first()

    def _typed_name(self) -> str:
        name, owner = self.data.get("name", "").strip(), self._typed_owner()
        return f"{owner.get_username()}/{name}" if owner and name else name

    def picker(self) -> str:
        """Each type of list, with its values and their labels, as JSON."""
        return json.dumps(
            {
                name: [
                    (value, WEEKDAYS[value - 1] if name == "weekdays" else value)
                    for value in range(low, high + 1)
                ]
                for name, (low, high) in TYPES.items()
            }
        )


def _preview(keys: dict[str, Any], name: str) -> dict[str, Any]:
    try:
        asked = {key: keys.get(key) for key in previews.KEYS}
        return {"preview": previews.preview(asked, name=name)} if asked["schedule"] or asked["repeat"] else {}
    except HorologError as error:
        return {"error": str(error)}


def _gist(side: dict[str, Any]) -> object:
    """What two previews share if they mean the same. A repetition counts from each one's own instant."""
    found = side.get("preview")
    return (
        (found.words, found.timezone, found.notes, found.starts if found.dialect else None) if found else side
    )


def _kinds_of(key: str) -> tuple[str, ...]:
    table = key.split(".")[0]
    if table in KINDS:
        return (table,)
    return KEYS[table].only_for if table in KEYS else ()


@cache
def _zones() -> set[str]:
    return zoneinfo.available_timezones()
