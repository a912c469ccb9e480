"""The forecast's page: what runs, what will queue, and which deadlines will be kept."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from scheduling import forecast
from scheduling.admin.buttons import Question, moment_field
from scheduling.admin.console import Console
from scheduling.errors import HorologError
from scheduling.forecast import Expected

MOST_ROWS, MOST_JOBS, CELLS = 50, 200, 192


class SpanForm(Question):
    first = moment_field("From", required=False)
    last = moment_field("To", required=False)


def show(console: Console, request: HttpRequest) -> HttpResponse:
    now = timezone.localtime().replace(microsecond=0)
    form = SpanForm(request.GET or None, initial={"first": now, "last": now + timedelta(days=1)})
    asked = form.cleaned_data if form.is_valid() else {}
    first = asked.get("first") or now
    last = asked.get("last") or first + timedelta(days=1)
    context: dict[str, Any] = {"form": form}
    try:
        if not form.errors:
            found = forecast.between(first, last, request.user)
            context |= _tables(found.runs, first, last) | {"notes": found.notes}
    except HorologError as error:
        context["refusal"] = str(error)
    return console.render(request, "forecast", "Forecast", **context)


def _tables(runs: list[Expected], first: datetime, last: datetime) -> dict[str, Any]:
    by_job = defaultdict(list)
    for run in runs:
        by_job[f"{run.owner}/{run.job}" if run.owner else run.job].append(run)
    deadlines = sorted((run for run in runs if run.finish_by), key=lambda run: bool(run.in_time))
    held = [(name, _held(own)) for name, own in by_job.items()]
    lanes = [
        (name, len(own), own[0], _cells(own, first, last)) for name, own in list(by_job.items())[:MOST_JOBS]
    ]
    ticks = [(cell, first + (last - first) * cell / CELLS) for cell in range(0, CELLS, CELLS // 4)]
    return {
        "has_tables": True,
        "deadlines": deadlines[:MOST_ROWS],
        "held": [(name, len(own), own[0]) for name, own in held if own][:MOST_ROWS],
        "lanes": lanes,
        "ticks": ticks,
        "job_count": len(by_job),
        "run_count": sum(bool(run.starts_at) for run in runs),
    }


def _held(runs: list[Expected]) -> list[Expected]:
    """Those that wait or do not start, the worst first."""
    held = [run for run in runs if not run.starts_at or (run.reason and (run.wait or 0) >= 1)]
    return sorted(held, key=lambda run: (bool(run.starts_at), -(run.wait or 0)))


def _cells(runs: list[Expected], first: datetime, last: datetime) -> list[tuple[int, int]]:
    """Where each bar of a job's lane begins, and its width. Runs that touch are one bar."""
    bars: list[tuple[int, int]] = []
    for run in runs:
        if not run.starts_at:
            continue
        times = (run.starts_at, run.ends_at or last)
        begin, end = (min(max(int((at - first) / (last - first) * CELLS), 0), CELLS - 1) for at in times)
        if bars and begin <= sum(bars[-1]):
            begin = bars.pop()[0]
        bars.append((begin, end - begin + 1))
    return bars
