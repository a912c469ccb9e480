"""Runs an sql job, and ends on the server what a database job has left running."""

import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from scheduling import Context
from scheduling.db import external
from scheduling.definitions import JobDefinition
from scheduling.definitions.shell import param_variable
from scheduling.errors import HorologError
from scheduling.models import Reason
from scheduling.models.outcomes import Outcome
from workers.kinds import databases
from workers.kinds.databases.session import Session
from workers.kinds.request import Request
from workers.kinds.results import Results
from workers.protocol.messages import Channel

ABORT_SECONDS = 15


def run(request: Request, context: Context, guard: Channel) -> Outcome:
    definition = request.definition
    results, summary = Results(context.logger, definition.actions), ""
    script = (definition.sql or "").removeprefix("\N{BYTE ORDER MARK}")
    try:
        with session_of(definition, context) as session:
            for number, summary in enumerate(session.execute(script, results), 1):
                results.note(f"{number}: {summary}")
                if not session.in_transaction:
                    results.commit()
    except HorologError as error:
        return results.outcome(str(error), Reason.EXCEPTION)
    return results.outcome(summary)


@contextmanager
def session_of(definition: JobDefinition, context: Context) -> Iterator[Session]:
    session, tag = None, _tag(context.run_id, context.holder)
    try:
        with databases.open_session(str(definition.connection), tag, _variables(context)) as session:
            yield session
            if session.in_transaction:
                raise HorologError("It left a transaction open, which was rolled back. End it with COMMIT.")
    except HorologError:
        if session:  # if it was the network that failed, the server is still at work
            with suppress(Exception):
                abort(definition, context.run_id, context.holder)
        raise


def as_text(value: object) -> str | None:
    """A parameter, spelled so that every database can cast it."""
    if isinstance(value, bool):
        return str(int(value))
    return value if value is None or isinstance(value, str) else json.dumps(value)


def abort(definition: JobDefinition, run_id: int, holder: str) -> None:
    """End the session of an sql or procedure run that has lost its client. Raises unless it is gone."""
    ended: Future[None] = Future()
    connection, tag = str(definition.connection), _tag(run_id, holder)

    def end() -> None:
        try:
            _end_session(connection, tag)
            ended.set_result(None)
        except Exception as error:
            ended.set_exception(error)

    # A thread, because no setting of the drivers bounds both a name's lookup and a frozen server.
    threading.Thread(target=end, daemon=True).start()
    try:
        ended.result(ABORT_SECONDS)
    except TimeoutError:
        raise HorologError(f"Its session on {connection!r} has not ended in {ABORT_SECONDS} s.") from None


def _end_session(connection: str, tag: str) -> None:
    if external.vendor(connection) == "sqlite":
        return
    give_up = time.monotonic() + ABORT_SECONDS
    with external.open_connection(connection) as database:
        session = databases.session_class(connection)(database.connection)
        while session.end_other(tag):
            if time.monotonic() > give_up:
                raise TimeoutError
            time.sleep(0.05)


def _variables(context: Context) -> dict[str, str | None]:
    """Named like a shell job's, in lower case and without the `HOROLOG_`."""
    values = {"job": context.job, "run_id": context.run_id, "attempt": context.attempt}
    values |= {"due_at": context.due_at.isoformat(), "order_id": context.order_id}
    values |= {param_variable(name).removeprefix("HOROLOG_").lower(): v for name, v in context.params.items()}
    return {name: as_text(value) for name, value in values.items()}


def _tag(run_id: int, holder: str) -> str:
    """The holder is random, so installations that share a server never meet, even if one is a copy."""
    return f"horolog run {run_id} {holder}"
