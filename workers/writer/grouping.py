"""The writer's main loop: whatever came in during one commit makes the next group."""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NoReturn, cast

from django.db import connection

from scheduling import shortages
from scheduling.db import sql, timeouts
from scheduling.engine import Busy
from scheduling.errors import one_line
from workers.background import Loop
from workers.protocol.messages import Channel
from workers.writer import admitting, resident_steps, settling
from workers.writer.requests import Admit, Failure, Handler, NextStep, Settle, WriterRequest
from workers.writer.sockets import RequestServer

LARGEST_GROUP = 64
#: The longest wait for a row lock, which holds up all of the worker's runs.
LOCK_SECONDS = 0.2
#: Each call to a store has a shorter limit, so work that takes this long will never end.
STUCK_SECONDS = 45
IDLE_SECONDS = 2

logger = logging.getLogger(__name__)
_working_since = math.inf


def is_stuck() -> bool:
    """Whether the loop hangs in one piece of work, as on a lock that was taken when the writer was forked."""
    return time.monotonic() - _working_since > STUCK_SECONDS


def serve(server: RequestServer[WriterRequest[Any]], loop: Loop) -> NoReturn:
    """Settlements go first, as they free slots. Residents get one answer a round, so they delay no group."""
    residents: deque[tuple[Channel, WriterRequest[Any]]] = deque()
    grouped = dict([Settle.handled_by(settling.settle), Admit.handled_by(admitting.admit)])
    _, next_steps = NextStep.handled_by(resident_steps.next_steps)
    _stay_connected(loop)
    while True:
        waited_from = time.monotonic()
        asked = server.requests(0 if residents else IDLE_SECONDS)
        if not asked and time.monotonic() - waited_from >= IDLE_SECONDS:
            _stay_connected(loop)
        for kind, handler in grouped.items():
            alike = [each for each in asked if isinstance(each[1], kind)]
            for begin in range(0, len(alike), LARGEST_GROUP):
                _answer(handler, alike[begin : begin + LARGEST_GROUP], loop)
        residents.extend(each for each in asked if isinstance(each[1], NextStep))
        if residents and (first := residents.popleft())[0].is_open:
            [answer] = _answer(next_steps, [first], loop)
            while residents and isinstance(answer, Failure) and answer.is_outage:  # each would wait as long
                residents.popleft()[0].send((answer,))


def answers(handler: Handler, requests: Sequence[Any]) -> Sequence[object]:
    """Handle all these requests at once. If that fails, the one at fault is found by halving."""
    global _working_since
    _working_since = time.monotonic()
    try:
        sql.refresh_plans()
        return handler(requests)
    except Exception as error:
        is_busy = timeouts.is_lock_timeout(error)
        timeouts.recover_from(error)
        if (isinstance(error, timeouts.UNREACHABLE) and not is_busy) or shortages.is_shortage(error):
            logger.warning("database_unreachable error=%s", one_line(error))
            return [Failure(str(error), is_outage=True)] * len(requests)
        if middle := len(requests) // 2:
            return [*answers(handler, requests[:middle]), *answers(handler, requests[middle:])]
        if is_busy:
            return [Busy.BUSY]
        logger.exception("request_failed kind=%s", type(requests[0]).__name__)
        return [Failure(str(error), is_outage=False)]
    finally:
        _working_since = math.inf


def _answer(handler: Handler, asked: Sequence[tuple[Channel, Any]], loop: Loop) -> Sequence[object]:
    loop.begin()
    found = answers(handler, [request for _, request in asked])
    if all(isinstance(answer, Failure) for answer in found):
        loop.fail(cast(Failure, found[0]).message)
    else:
        loop.complete()
    for (channel, _), answer in zip(asked, found, strict=True):
        channel.send((answer,))  # wrapped, since `None` is what a silent channel gives
    return found


def _stay_connected(loop: Loop) -> None:
    """Connect before a run needs that, since the server may admit nobody by then."""
    with loop.attempt():
        connection.ensure_connection()
