"""The buttons and pages that mark work done or skip it."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from scheduling.access.audit import Actor
from scheduling.admin.buttons import CONFIRMED, Button, Question, reason_field
from scheduling.admin.confirmation import actor_of
from scheduling.admin.console import Console
from scheduling.engine import Status, Work, status
from scheduling.errors import HorologError
from scheduling.models import Job, Run, RunState
from scheduling.models.states import DONE, WAITING
from scheduling.operations import work
from scheduling.templatetags.horolog import page_url

MARKING = "It counts as done, though never as a success, and the runs that wait for it are released."
SKIPPING = "It is excused, and is not run. The runs that wait for it go on waiting."


class ReasonForm(Question):
    def add_fields(self) -> None:
        self.fields["reason"] = reason_field("Whoever wonders later why it did not run will read this.")
        self.fields["reason"].required = True


class DoneForm(ReasonForm):
    def add_fields(self) -> None:
        super().add_fields()
        if any(getattr(row, "job", row).followed or getattr(row, "step", "") for row in self.rows):
            self.fields["params"] = forms.CharField(
                label="Values for what follows",
                help_text="A NAME=VALUE on each line, as the job would have returned them.",
                widget=forms.Textarea({"rows": 3}),
                required=False,
            )

    def clean_params(self) -> dict[str, str]:
        lines = [line.partition("=") for line in self.cleaned_data["params"].splitlines() if line.strip()]
        if wrong := next(("".join(parts) for parts in lines if not (parts[0].strip() and parts[1])), None):
            raise forms.ValidationError(f"{wrong!r} is not NAME=VALUE.")
        return {name.strip(): value.strip() for name, _, value in lines}


class DueTimeDoneForm(DoneForm):
    due = forms.CharField(
        label="Due time", initial="latest", help_text="Such as 2027-03-01 or 2027-03-01 18:00."
    )


class SkipForm(ReasonForm):
    due = forms.CharField(
        label="Due time", initial="next", help_text="next, latest, or such as 2027-03-01 or 2027-03-01 18:00."
    )
    last = forms.CharField(label="Up to", required=False, help_text="To skip a range, its last day or time.")


def _is_undone(run: Run) -> bool:
    if run.is_resident or run.misdated or run.state in (*DONE, RunState.RUNNING):
        return False
    return run.state in WAITING or run.gaps.exists() or status.of(Work.of(run)).status == Status.GAP


RUN_BUTTONS = (
    Button(
        *("mark_done", "Mark done", "Marked done", ("change_job",), work.mark_run_done),
        effect=lambda run, user: MARKING,
        applies=lambda run: run.covers == 1 and _is_undone(run),
        form=DoneForm,
    ),
    Button(
        *("skip", "Skip", "Skipped", ("change_job",), work.skip_run),
        effect=lambda run, user: SKIPPING,
        applies=_is_undone,
        form=ReasonForm,
    ),
)
UNSKIP = Button(
    *("unskip", "Take back its skips", "Took back the skips", ("change_job",), work.unskip),
    effect=lambda job, user: "The coming due times that were to be skipped will run.",
    applies=lambda job: job.stored_skips,
)


def mark_done_page(console: Console, request: HttpRequest, job: Job) -> HttpResponse:
    def mark(actor: Actor, **values: Any) -> str:
        return f"Marked done: {Work.of(work.mark_done(job, actor, **values))}."

    return _page(console, request, job, DueTimeDoneForm, mark, "Mark done", MARKING)


def skip_page(console: Console, request: HttpRequest, job: Job) -> HttpResponse:
    def skip(actor: Actor, reason: str, due: str, last: str) -> str:
        times = {"first": due, "last": last} if last else {"due": due}
        return work.skip(job, actor, reason, **times).in_words(job)

    return _page(console, request, job, SkipForm, skip, "Skip", SKIPPING)


def _page(
    console: Console,
    request: HttpRequest,
    job: Job,
    form_class: type[Question],
    perform: Callable[..., str],
    label: str,
    effect: str,
) -> HttpResponse:
    console.require(request, "change_job")
    form = form_class(request.POST if CONFIRMED in request.POST else None, [job], request.user)
    if form.is_valid():
        try:
            messages.success(request, perform(actor_of(request, job), **form.cleaned_data))
            return redirect(page_url(job))
        except HorologError as error:
            form.add_error(None, f"Refused: {error}")
    note = f"{effect} Times are in {job.definition.timezone}."
    return console.render(
        request, "ask", f"{label}: a due time of {job}", job, form=form, label=label, note=note
    )
