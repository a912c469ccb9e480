"""The pages that add many runs of a job and of what comes after it, and the graph of its batch."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone
from django.utils.http import urlencode

from scheduling import access
from scheduling.access.users import User
from scheduling.admin import graph_layout
from scheduling.admin.buttons import CONFIRMED, Question, moment_field
from scheduling.admin.confirmation import actor_of, seen_mark
from scheduling.admin.console import Console
from scheduling.admin.lists import whole_number
from scheduling.errors import HorologError
from scheduling.models import Job
from scheduling.models.states import DONE
from scheduling.monitoring import graph
from scheduling.operations import backfill, effects, runs
from scheduling.operations.candidates import Candidate
from scheduling.operations.wishes import Wish
from scheduling.templatetags.horolog import page_url
from scheduling.timetables import INSTANT, Timetables


class BackfillForm(Question):
    first = moment_field("From")
    last = moment_field("To")
    again = forms.BooleanField(label="Also those that succeeded", required=False)
    downstream = forms.BooleanField(label="Also all that comes after it", required=False)


class DueTimeForm(Question):
    at = moment_field("Due time", required=False)


def backfill_page(console: Console, request: HttpRequest, job: Job) -> HttpResponse:
    console.require(request, "change_job")
    now = timezone.localtime(timezone=job.definition.zone).replace(tzinfo=None, microsecond=0)
    asked: QueryDict = request.POST or request.GET
    form = BackfillForm(asked or None, initial={"first": now - timedelta(days=1), "last": now})
    if not job.followed:
        del form.fields["downstream"]
    with timezone.override(job.definition.zone):
        is_valid = form.is_valid()
    found: list[Candidate] = []
    try:
        if is_valid and CONFIRMED in request.POST:
            count = _count(backfill.start(job, actor=actor_of(request, job), **form.cleaned_data))
            messages.success(request, f"Runs added: {count:,}. They start in order, as the caps allow.")
            return redirect(page_url(job))
        found = backfill.preview(job, **form.cleaned_data, user=request.user) if is_valid else []
    except HorologError as error:
        form.add_error(None, str(error))
    context = {"form": form, "candidates": found, "count": _count(found)}
    return console.render(request, "backfill", f"Backfill {job}", job, **context)


def downstream_page(console: Console, request: HttpRequest, job: Job) -> HttpResponse:
    """Runs the job, or the `run` of it again, with all that comes after it unless it is to run `alone`."""
    console.require(request, "change_job")
    wish, refusal, effect = Wish(downstream=True), "", ""
    found: list[Candidate] = []
    try:
        if "run" in request.GET:
            run = get_object_or_404(job.runs, pk=whole_number(request.GET["run"]) or 0)
            wish = runs.again(run, downstream=True)
        if (asked := DueTimeForm(request.GET)).is_valid() and asked.cleaned_data["at"]:
            # The due time is named, since the run on the page may be a span of many.
            wish = replace(wish, due=asked.cleaned_data["at"].isoformat(), even_if_done=True)
        if CONFIRMED in request.POST:
            started = runs.start(
                job,
                actor_of(request, wish.again or job),
                replace(wish, downstream="alone" not in request.POST),
            )
            messages.success(request, f"Asked to run: {job}.")
            return redirect(graph_url(job, started.due_at if job.definition.schedule else None))
        found = runs.preview(job, actor_of(request), wish)
        effect = effects.of_run(job, request.user, found[0])
    except HorologError as error:
        refusal = str(error)
    context = {
        "effect": effect,
        "candidates": found,
        "count": _count(found),
        "refusal": refusal,
        "shown": seen_mark(wish.again or job),
    }
    return console.render(request, "downstream", f"Run {job} and what follows", job, **context)


def graph_page(console: Console, request: HttpRequest, job: Job) -> HttpResponse:
    with timezone.override(job.definition.zone):
        asked = DueTimeForm(request.GET)
        at = (asked.cleaned_data["at"] if asked.is_valid() else None) or timezone.now()
    batch = graph.of(job, at, request.user)
    due = batch.members[job.pk].due_at
    shown = (due or at).astimezone(job.definition.zone).replace(tzinfo=None)
    layout = graph_layout.lay_out(
        sorted(batch.members, key=lambda key: batch.members[key].job.name), batch.links
    )
    context = {
        "form": asked if asked.errors else DueTimeForm(None, initial={"at": shown}),
        "batch": batch,
        "due": due,
        "layout": layout,
        "boxes": [_box(batch.members[key], corner, request.user) for key, corner in layout.corners.items()],
        "arrows": [(path, _has_succeeded(batch.members[link[0]])) for link, path in layout.paths.items()],
        "neighbours": _neighbours(job, due),
    }
    return console.render(request, "batch", f"The batch of {job}", job, **context)


def graph_url(job: Job, due: datetime | None = None) -> str:
    return page_url(job, "batch") + (f"?{urlencode({'at': due.isoformat()})}" if due else "")


def _box(member: graph.Member, corner: tuple[int, int], user: User) -> dict[str, Any]:
    record = member.record
    is_undone = record and record.finished_at and not _has_succeeded(member)
    again = ""
    if record and is_undone and access.permits(user, "change_job") and not member.job.retired_at:
        due = {"at": member.due_at.isoformat()} if member.due_at else {}
        again = f"{page_url(member.job, 'downstream')}?{urlencode({'run': record.pk} | due)}"
    took = record and record.started_at and (record.finished_at or timezone.now()) - record.started_at
    return member._asdict() | {"left": corner[0], "top": corner[1], "again": again, "took": took}


def _has_succeeded(member: graph.Member) -> bool:
    return bool(member.record and member.record.state in DONE)


def _neighbours(job: Job, due: datetime | None) -> list[tuple[str, str]]:
    if not due:
        return []
    timetable = Timetables().of(job.definition)
    times = {"Earlier": timetable.latest(due - INSTANT), "Later": timetable.next_after(due)}
    return [(label, graph_url(job, moment)) for label, moment in times.items() if moment]


def _count(found: list[Candidate]) -> int:
    return sum(not each.left_out for each in found)
