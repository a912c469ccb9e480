"""The `jobs` subcommands that list and control jobs, and the `classes` ones."""

import argparse
from datetime import datetime
from functools import partial
from typing import Any

from scheduling import access, operations
from scheduling.access.audit import Actor
from scheduling.cli import runs
from scheduling.cli.paging import paged
from scheduling.cli.previewing import add_runs, carry_out
from scheduling.cli.terminal import Terminal, add_dry_run, moment, parameter
from scheduling.errors import HorologError, NotFoundError, suggestion
from scheduling.models import Job, ProcessClass, Revision
from scheduling.monitoring import summaries
from scheduling.operations import backfill
from scheduling.operations.wishes import Wish
from scheduling.timetables import Timetables, in_project_zone, localise


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("list", help="list jobs with their state and next due time")
    parser.add_argument("--all", action="store_true", help="also hidden and retired jobs")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.set_defaults(handler=list_jobs)

    parser = _named(subparsers, "run", run, "start a run now, also while the job is paused or stopped")
    runs.add_start_options(parser)
    parser.add_argument("--param", action="append", type=parameter, default=[], metavar="K=V")
    parser.add_argument("--due", metavar="TIME", help="for this past due time, or a day's only one")
    parser.add_argument("--again", action="store_true", help="also if that due time is done")
    parser.add_argument(
        "--at", type=moment, metavar="TIME", help="wait until then, and obey pauses and windows"
    )
    parser.add_argument("--key", help="move the run that has this key, if it has not started")

    _add_pause_options(_named(subparsers, "pause", pause, "skip the job's due times until it is resumed"))
    add_dry_run(_named(subparsers, "resume", resume, "make a paused or stopped job active"))

    parser = _named(subparsers, "backfill", backfill_job, "run the job for past due times")
    parser.add_argument("--from", dest="first", type=moment, required=True, help="local to the job")
    parser.add_argument("--to", dest="last", type=_end, required=True, help="included; a date means its end")
    parser.add_argument("--again", action="store_true", help="also due times that succeeded")
    parser.add_argument("--downstream", action="store_true", help="also all that comes after it")
    parser.add_argument("--dry-run", action="store_true", help="only show the due times")


def register_classes(subparsers: Any) -> None:
    parser = subparsers.add_parser("list", help="list process classes")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.set_defaults(handler=list_classes)
    _add_pause_options(_named(subparsers, "pause", pause_class, "pause all the jobs of a class"))
    add_dry_run(_named(subparsers, "resume", resume_class, "end the pause of a class"))


def _named(subparsers: Any, name: str, handler: Any, help: str) -> Any:
    parser = subparsers.add_parser(name, help=help)
    parser.add_argument("name", metavar="NAME")
    parser.set_defaults(handler=handler)
    return parser


def _add_pause_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reason", default="", help="shown with every due time that is skipped")
    parser.add_argument("--until", type=moment, help="resume by itself at this local time")
    parser.add_argument("--shorten", action="store_true", help="even if that ends an earlier pause sooner")
    add_dry_run(parser)


def _end(text: str) -> datetime:
    is_date = len(text.strip()) <= len("2027-03-01")
    return moment(text).replace(hour=23, minute=59, second=59) if is_date else moment(text)


def list_jobs(options: argparse.Namespace, terminal: Terminal) -> None:
    jobs = Job.objects.select_related("process_class")
    if not options.all:
        jobs = jobs.filter(listed=True)
    timetables = Timetables()
    rows = (summaries.job_summary(job, timetables) for job in Revision.preloading(paged(jobs, "name")))
    owned = ["owner"] if jobs.exclude(owner=None).exists() else []
    terminal.rows(
        rows, ["name", *owned, "state", "schedule", "next_due_at", "last_outcome", "reason"], options.json
    )


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    job, actor, params = _job(options), Actor.local("command"), dict(options.param)
    if not (options.at or options.key is not None):
        wish = Wish(options.due, params, downstream=options.downstream, even_if_done=options.again)
        runs.start(job, wish, options, terminal)
        return
    if options.downstream or options.dry_run or options.force or options.due or options.again:
        raise HorologError(
            "--at and --key cannot go with --due, --again, --downstream, --dry-run or --force."
        )
    started = operations.run_at(job, actor, options.at, params or None, options.key)
    terminal.out(f"Run {started.pk} of {options.name} is due at {job.local(started.due_at)}.")
    if options.wait:
        runs.wait_for_success(started, terminal)


def pause(options: argparse.Namespace, terminal: Terminal) -> None:
    job = _job(options)
    until = options.until and localise(options.until, job.definition).astimezone(job.definition.zone)
    pausing = partial(operations.pause, job, Actor.local("command"), options.reason, until, options.shorten)
    if carry_out(pausing, options, terminal, job.full_name):
        terminal.out(f"{job.full_name} is paused.")


def resume(options: argparse.Namespace, terminal: Terminal) -> None:
    job = _job(options)
    if carry_out(partial(operations.resume, job, Actor.local("command")), options, terminal, job.full_name):
        terminal.out(f"{job.full_name} is {_job(options).state}.")


def backfill_job(options: argparse.Namespace, terminal: Terminal) -> None:
    job, span, choices = _job(options), (options.first, options.last), (options.again, options.downstream)
    start = partial(backfill.start, job, *span, Actor.local("command"), *choices)
    found = add_runs(start, options, terminal).result
    terminal.out(f"{found.added} run(s) {'would be' if options.dry_run else 'were'} added.")


def list_classes(options: argparse.Namespace, terminal: Terminal) -> None:
    columns = ["name", "queue", "max_processes", "paused", "reason"]
    terminal.rows(list(ProcessClass.objects.values(*columns)), columns, options.json)


def pause_class(options: argparse.Namespace, terminal: Terminal) -> None:
    asked = options.reason, in_project_zone(options.until), options.shorten
    pausing = partial(operations.pause_class, _class(options), Actor.local("command"), *asked)
    if carry_out(pausing, options, terminal, options.name):
        terminal.out(f"The class {options.name} is paused.")


def resume_class(options: argparse.Namespace, terminal: Terminal) -> None:
    resuming = partial(operations.resume_class, _class(options), Actor.local("command"))
    if carry_out(resuming, options, terminal, options.name):
        terminal.out(f"The class {options.name} is active.")


def _job(options: argparse.Namespace) -> Job:
    return access.find(Job.objects.all(), options.name)


def _class(options: argparse.Namespace) -> ProcessClass:
    classes = {row.name: row for row in ProcessClass.objects.all()}
    if options.name not in classes:
        raise NotFoundError(f"There is no class {options.name!r}.{suggestion(options.name, classes)}")
    return classes[options.name]
