"""What alerts say, as plain text. What a job wrote is indented, so that it cannot pass for our own words."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from django.urls import NoReverseMatch, reverse

from scheduling import conf
from scheduling.models import Job, Output, Run
from scheduling.monitoring.health import Concern

LOG_LINES = 20
LOG_CHARACTERS = 1500
JOBS_NAMED = 20


class Message(NamedTuple):
    subject: str
    body: str


def about_job(job: Job, news: str, cause: str, run: Run | None) -> Message:
    """`news` completes a sentence that begins with the job's name."""
    name = job.full_name
    title = f" ({job.title})" if job.title else ""
    link = _link("scheduling_run_change", run.pk) if run else _link("scheduling_job_change", job.pk)
    parts = [_line(f"The job {name}{title} {news}."), _indented(cause), link]
    if run and (log := _end_of_log(run)):
        parts.append(f"The end of its output:\n{_indented(log)}")
    return _message(f"{name} {news}", *parts)


def overdue(queue: str, concerns: Sequence[Concern]) -> Message:
    lines = [_line(f"{concern.name}: {concern.message}") for concern in concerns[:JOBS_NAMED]]
    more = "There are more." if concerns[JOBS_NAMED:] else ""
    subject = f"jobs on the queue {queue} are" if concerns[1:] else f"{concerns[0].name} is"
    return _message(f"{subject} overdue", _indented("\n".join(lines)), more, _link("index"))


def no_longer_overdue(queue: str) -> Message:
    return _message(f"the queue {queue} has recovered", "No job on it is overdue now.", _link("index"))


def no_beat() -> Message:
    cause = "No Beat reports to the database, so no due time is run. See whether it has ended or is frozen."
    return _message("Beat is silent", cause, _link("index"))


def beat_is_back() -> Message:
    effect = "A Beat is at work again. Each job's catch_up decides which of the past due times are run."
    return _message("Beat has recovered", effect, _link("index"))


def _message(subject: str, *parts: str) -> Message:
    return Message(_line(f"Horolog: {subject}"), "\n\n".join(filter(None, parts)))


def _end_of_log(run: Run) -> str:
    output = Output.objects.filter(run=run.pk).first()
    text = output.since(max(output.end - LOG_CHARACTERS, 0)) if output else ""
    return "\n".join(text.splitlines()[-LOG_LINES:])


def _line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _indented(text: str) -> str:
    return "\n".join(f"    {_line(line)}" for line in text.strip().splitlines())


def _link(page: str, *args: int) -> str:
    path = ""
    with suppress(NoReverseMatch):  # a host project need not have the admin
        path = reverse(f"admin:{page}", args=args)
    return conf.text("HOROLOG_URL").rstrip("/") + path
