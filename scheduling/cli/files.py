"""The `jobs` subcommands that read and write job files."""

import argparse
import io
import sys
from functools import partial
from pathlib import Path
from typing import Any

import rich.console
from django.utils import timezone
from rich.progress import Progress

from scheduling import catalog, previews
from scheduling.access.audit import Actor
from scheduling.cli.terminal import Terminal
from scheduling.definitions.bundle import check_name
from scheduling.errors import HorologError, InvalidError
from scheduling.files.differences import describe
from scheduling.files.exporting import export
from scheduling.files.reading import JobFiles
from scheduling.files.schema import job_file_schema
from scheduling.importers import formats
from scheduling.importers.output import Output
from scheduling.importers.takeover import Takeover, hand_back


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("apply", help="store the definitions of job files: all of them, or none")
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a job file, or a folder of them")
    parser.add_argument("--dry-run", action="store_true", help="print what would change, and store nothing")
    parser.add_argument("--prune", action="store_true", help="retire what these files once defined")
    parser.add_argument(
        "--source", metavar="NAME", help="what --prune knows these files by, wherever they are"
    )
    parser.add_argument(
        "--force", action="store_true", help="let --prune retire most of the jobs, or drop waiting one-offs"
    )
    parser.add_argument(
        "--take-over", action="store_true", help="disable the django-celery-beat rows that these jobs replace"
    )
    parser.set_defaults(handler=_apply)

    parser = subparsers.add_parser(
        "hand-back", help="undo --take-over: retire the jobs, and enable their rows"
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="by default all that were imported")
    parser.set_defaults(handler=_hand_back)

    subparsers.add_parser("export", help="print all definitions as a job file").set_defaults(handler=_export)

    parser = subparsers.add_parser("import", help="print another scheduler's jobs as a job file")
    parser.add_argument("format", choices=formats.FORMATS)
    parser.add_argument("path", metavar="PATH", nargs="?", type=Path, help="a file or a folder")
    parser.add_argument("--timezone", metavar="ZONE", help="the zone in which that scheduler read its times")
    parser.add_argument(
        "--connection", metavar="NAME", help="where SQL jobs run; without a PATH, also where cron.job is read"
    )
    parser.add_argument("--user", metavar="NAME", help="whose crontab it is, if not yours")
    parser.set_defaults(handler=_import, needs_database=False)

    subparsers.add_parser("schema", help="print the JSON Schema of job files").set_defaults(
        handler=_schema, needs_database=False
    )


def _apply(options: argparse.Namespace, terminal: Terminal) -> None:
    if options.source is not None:
        check_name("source", options.source)
    files = JobFiles(options.paths)
    store = partial(_store, files, options)
    takeover = Takeover(files.bundle.jobs)
    try:
        takeover.refuse_doubles(taking_over=options.take_over)
        if preview := previews.preview(store, None) if options.dry_run else None:
            report = preview.result
        else:
            report = takeover.carry_out(store, terminal.err) if options.take_over else store()
    except InvalidError as error:
        raise InvalidError(files.located(error.problems)) from None
    for warning in files.located(report.warnings):
        terminal.err(f"Warning: {warning}")
    _print_as_utf8("\n".join(describe(report, preview)), terminal)


def _store(files: JobFiles, options: argparse.Namespace) -> catalog.Report:
    with Progress(
        console=rich.console.Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Checking" if options.dry_run else "Applying", total=None)
        return catalog.apply(
            files.bundle,
            Actor.local(via="file"),
            source=files.source(options.source or ""),
            prune=options.prune,
            force=options.force,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )


def _hand_back(options: argparse.Namespace, terminal: Terminal) -> None:
    told = hand_back(options.names, Actor.local("command"))
    terminal.out("\n".join(told) or "No job was imported from a periodic task.")


def _export(options: argparse.Namespace, terminal: Terminal) -> None:
    tables = export(timezone.now(), lambda text: terminal.err(f"Warning: {text}"))
    _print_as_utf8("\n\n".join(tables), terminal)


def _import(options: argparse.Namespace, terminal: Terminal) -> None:
    now = timezone.now()
    translation = formats.translate(
        options.format,
        options.path,
        now,
        zone=options.timezone,
        connection=options.connection,
        user=options.user,
    )
    output = Output(translation, now)
    terminal.err("\n".join(output.report()))
    if not translation.drafts:
        raise HorologError(f"Found no {options.format} job to import.")
    _print_as_utf8(output.job_file(), terminal)


def _print_as_utf8(text: str, terminal: Terminal) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as TOML is, whatever the locale
    terminal.out(text)


def _schema(options: argparse.Namespace, terminal: Terminal) -> None:
    terminal.out(job_file_schema())
