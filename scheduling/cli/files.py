"""The `jobs` subcommands that read and write job files."""

import argparse
import sys
from pathlib import Path
from typing import Any

from rich.console import Console as Terminal
from rich.progress import Progress
from scheduling.audit import Actor
from scheduling.cli.console import Console

from scheduling import catalog
from scheduling.errors import InvalidError
from scheduling.files.differences import describe
from scheduling.files.reading import JobFiles


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("apply", help="store the definitions of job files: all of them, or none")
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a job file, or a folder of them")
    parser.add_argument("--dry-run", action="store_true", help="print what would change, and store nothing")
    parser.add_argument(
        "--prune", action="store_true", help="retire the jobs that these files no longer define"
    )
    parser.set_defaults(handler=apply)


def apply(options: argparse.Namespace, console: Console) -> None:
    with Progress(console=Terminal(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Applying", total=None)
        files = JobFiles(options.paths)
        try:
            report = catalog.apply(
                files.bundle,
                Actor.local(via="file"),
                dry_run=options.dry_run,
                prune=[str(path.resolve()) for path in options.paths] if options.prune else [],
                progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
        except InvalidError as error:
            raise InvalidError(files.located(error.problems)) from None
    for warning in files.located(report.warnings):
        console.err(f"Warning: {warning}")
    for line in describe(report, dry_run=options.dry_run):
        console.out(line)
