import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any

from scheduling.cli.terminal import Terminal, TerminalCommand
from scheduling.errors import HorologError
from scheduling.monitoring import health
from scheduling.monitoring.health import Survey


class Command(TerminalCommand):
    help = "Show Beats, workers and the backlog; fail if something needs a person."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print one JSON array")
        parser.set_defaults(handler=show)


def show(options: argparse.Namespace, terminal: Terminal) -> None:
    survey = health.survey()
    terminal.rows(list(_rows(survey)), ["kind", "name", "message"], options.json)
    if found := [f"{kind} ({count:,})" for kind, count in survey.counts.items() if count]:
        raise HorologError(f"A person is needed: {', '.join(found)}.")
    if not options.json:
        terminal.out("Nothing needs a person.")


def _rows(survey: Survey) -> Iterator[dict[str, Any]]:
    for node in (*survey.beats, *survey.workers):
        serves = f", {node.concurrency} at once from {', '.join(node.queues)}" if node.concurrency else ""
        facts = {"host": node.host, "queues": node.queues, "seen_at": node.seen_at}
        yield _row(node.role, node.name, f"Process {node.pid} on {node.host}{serves}.", **facts)
    for queue in survey.queues:
        message = f"{queue.queued:,} queued, {queue.workers} worker(s)."
        yield _row("queue", queue.name, message, queued=queue.queued, workers=queue.workers)
    counts = {"pending": survey.pending, "queued": survey.queued, "running": survey.running}
    yield _row(
        "backlog", "", ", ".join(f"{count:,} {state}" for state, count in counts.items()) + ".", **counts
    )
    if survey.undelivered:
        yield _row(
            "alerts", "", f"{survey.undelivered:,} not delivered yet; the log says why (delivery_failed)."
        )
    for concern in survey.concerns:
        yield _row(concern.kind, concern.name, concern.message, needs_person=True, run=concern.run_id)
    for kind, more in (Counter(survey.counts) - Counter(each.kind for each in survey.concerns)).items():
        yield _row(kind, "", f"And {more:,} more.", needs_person=True, more=more)


def _row(kind: str, name: str, message: str, **facts: object) -> dict[str, Any]:
    return {"kind": kind, "name": name, "message": message, "needs_person": False, **facts}
