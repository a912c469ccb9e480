"""The `runs` subcommands."""

import argparse
import time
from dataclasses import asdict, fields, replace
from functools import partial
from itertools import islice

from scheduling import access, nodes, operations
from scheduling.access.audit import Actor
from scheduling.cli import run_pages
from scheduling.cli.paging import paged
from scheduling.cli.previewing import add_runs, carry_out
from scheduling.cli.terminal import Terminal
from scheduling.db import clock
from scheduling.errors import HorologError, NotFoundError
from scheduling.models import Job, Output, Run
from scheduling.models.states import DONE
from scheduling.monitoring import stats, summaries
from scheduling.operations import runs
from scheduling.operations.wishes import Wish

POLL_SECONDS = 0.2
SAY_WHY_AFTER_SECONDS = 3
COLUMNS = ["id", "job", "state", "due_at", "covers", "attempt", "duration", "message"]


def list_runs(options: argparse.Namespace, terminal: Terminal) -> None:
    rows = Run.objects.all()
    if options.job:
        rows = rows.filter(job=access.find(Job.objects.all(), options.job))
    found = islice(paged(rows, "-pk", read=run_pages.read), options.limit or (None if options.json else 50))
    served = nodes.served_queues()
    terminal.rows((summaries.run_summary(run, served) for run in found), COLUMNS, options.json)


def show_stats(options: argparse.Namespace, terminal: Terminal) -> None:
    job = access.find(Job.objects.all(), options.job) if options.job else None
    columns = [field.name for field in fields(stats.Stats)]
    terminal.rows(map(asdict, stats.of_jobs(None, clock.now(), options.period, job)), columns, options.json)


def log(options: argparse.Namespace, terminal: Terminal) -> None:
    position = 0
    while True:
        has_ended = find(options.id).finished_at
        if output := Output.objects.filter(run=options.id).first():
            terminal.job_output(output.since(position))
            position = output.end
        if has_ended or not options.follow:
            return
        time.sleep(POLL_SECONDS)


def again(options: argparse.Namespace, terminal: Terminal) -> None:
    run = find(options.id)
    start(run.job, runs.again(run, options.downstream), options, terminal)


def start(job: Job, wish: Wish, options: argparse.Namespace, terminal: Terminal) -> None:
    actor, wish = Actor.local("command"), replace(wish, despite_maintenance=options.force)
    try:
        report = add_runs(partial(runs.add, job, actor, wish), options, terminal, job.full_name)
        if options.dry_run:
            return
        started = report.result.run
        is_new = started in report.changes.jobs[job.pk].added
        terminal.out(f"Run {started.pk} of {job.name} {'was added' if is_new else 'may start now'}.")
    except runs.OpenAlreadyError as error:
        terminal.out(f"{error} No run was added.")
        started = error.run
    if options.wait and not options.dry_run:
        wait_for_success(started, terminal)


def wait_for_success(run: Run, terminal: Terminal) -> None:
    last = _wait_for_last_attempt(run, terminal)
    verdict = f"Run {last.pk} ended as {last.state}. {last.message}".strip()
    if last.state not in DONE:
        raise HorologError(verdict)
    terminal.out(verdict)


def _wait_for_last_attempt(first: Run, terminal: Terminal) -> Run:
    run, said, since = first, "", time.monotonic()
    attempts = Run.objects.filter(job=first.job_id, first_attempt_id=first.first_attempt_id or first.pk)
    while True:
        run.refresh_from_db()
        if run.finished_at:
            if not (following := attempts.filter(attempt=run.attempt + 1).first()):
                return run
            run = following
        elif time.monotonic() - since > SAY_WHY_AFTER_SECONDS:
            message = summaries.message_of(run, nodes.served_queues())
            if message not in ("", said):
                terminal.err(said := message)
        time.sleep(POLL_SECONDS)


def cancel(options: argparse.Namespace, terminal: Terminal) -> None:
    if not carry_out(partial(operations.cancel, find(options.id), Actor.local("command")), options, terminal):
        return
    terminal.out(
        f"Run {options.id} {'is cancelled' if find(options.id).finished_at else 'is being cancelled'}."
    )


def find(run_id: int) -> Run:
    if not (run := Run.objects.filter(pk=run_id).first()):
        raise NotFoundError(f"There is no run {run_id}. `runs list` shows the ids.")
    return run
