"""Stores a run's actions in the transaction of its outcome, and hands each to its type afterwards."""

import time
from datetime import datetime, timedelta
from typing import Any

from scheduling.actions import registry
from scheduling.actions.rows import Rows
from scheduling.errors import suggestion
from scheduling.models import Action, Run
from scheduling.models.outbox import OutboxState
from scheduling.outbound import outbox


def store(run: Run, asked: list[dict[str, Any]]) -> None:
    """Store the actions that a run asked for, in the transaction that ends it."""
    if not asked:
        return
    rows = Rows()
    for row in asked:
        rows.add(row)
    actions = [Action(run=run, type=row.pop("type"), columns=row) for row in rows.kept]
    if rows.dropped:
        failed = {"state": OutboxState.FAILED, "next_attempt_at": None, "last_error": rows.excess}
        actions.append(Action(run=run, columns={}, **failed))
    Action.objects.bulk_create(actions, batch_size=500)


def deliver(now: datetime) -> int:
    """One pass over the actions that are due, which says how many it tried. Idle, it is one query."""
    began, tried = time.monotonic(), 0
    due = Action.objects.filter(state=OutboxState.PENDING, next_attempt_at__lte=now)
    # Type by type, so that a thousand mails for a server that hangs do not all go before one SMS.
    for name in due.values_list("type", flat=True).distinct():
        clock = now + timedelta(seconds=time.monotonic() - began)
        tried += outbox.deliver(Action.objects.filter(type=name), _send, clock)
    return tried


def _send(action: Action) -> None:
    if action.type not in registry.types:
        problem = f"{action.type!r} is not a type of action." if action.type else "The row's type is empty."
        raise outbox.UndeliverableError(problem + suggestion(action.type, registry.types))
    registry.types[action.type].send(action)
