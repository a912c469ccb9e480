"""A pool process's end of the writer: it asks, and waits until the answer is committed."""

import logging
import math
import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from scheduling import conf
from scheduling.engine import Busy, Holder
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome
from workers import background, shutdown
from workers.kinds.request import Request
from workers.pool.execution import Ending
from workers.protocol.messages import Channel
from workers.writer import sockets
from workers.writer.requests import Admit, Answer, Failure, Refused, Settle, WriterRequest

RETRY_SECONDS = 0.5
FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.1
#: A run whose job stays locked for this long is left for Beat to send again, so that others get the process.
LOCKED_SECONDS = 2

logger = logging.getLogger(__name__)


class RequestError(Exception):
    """The writer could not do what was asked."""


class OutageError(RequestError):
    """The database, or the writer, gave no answer."""


class WriterClient:
    def __init__(self) -> None:
        self._channel: Channel | None = None
        self._stale_after = conf.lease_seconds() / 4

    def admit(self, run_id: int, queue: str, holder: Holder) -> Request | None:
        """Claim the run. Its lease counts from before the commit, so claim again if that was held up."""

        def attempt(patience: float) -> Request | None:
            answer = self._insist(lambda: Admit(run_id, queue, holder, shutdown.has_begun()), patience)
            if answer is Refused.DRAINED:
                time.sleep(LONGEST_PAUSE)  # until the consumer knows, so that others get the message
            return answer if isinstance(answer, Request) else None

        claim = None if shutdown.has_begun() else attempt(LOCKED_SECONDS)
        is_stale = claim and time.monotonic() - claim.claimed_at > self._stale_after
        return attempt(math.inf) if is_stale else claim

    def settle(self, run: Request, ending: Ending) -> None:
        printed = ending.output.parts() if ending.output.length else None
        request = Settle(
            run.job_id, run.run_id, run.holder, ending.outcome, ending.at, printed, not run.is_within_resident
        )
        try:
            is_recorded = self._insist(lambda: request)
        except OutageError:
            raise
        except RequestError as error:
            message = f"It ended as {ending.outcome.state}, but its results could not be stored: {error}"
            failure = Outcome(RunState.FAILED, Reason.EXCEPTION, message, ending.outcome.exit_code)
            is_recorded = self._insist(lambda: replace(request, outcome=failure))
        if not is_recorded:
            logger.warning("run_settled_already run=%s outcome=%s", run.run_id, ending.outcome.state)

    def ask_once(self, request: WriterRequest[Answer]) -> Answer | None:
        """Return the writer's answer, or None if the writer met a locked row."""
        answer = self._ask(request)
        return None if answer is Busy.BUSY else answer

    def _insist(
        self, request: Callable[[], WriterRequest[Answer]], patience: float = math.inf
    ) -> Answer | None:
        """Ask until the job is free and the database answers, or the worker's time to shut down is over.

        Returns None if the job is still locked after `patience` seconds.
        """
        pause, began = FIRST_PAUSE, time.monotonic()
        while not _is_too_late(began):
            try:
                if (answer := self._ask(request())) is not Busy.BUSY:
                    return answer
                if time.monotonic() - began > patience:
                    return None
                time.sleep(pause := min(pause * 2, LONGEST_PAUSE))
            except OutageError:
                if _is_past_shutdown():
                    raise
                patience = math.inf  # the request may have been committed
                # At random, so that a request which the database refuses leaves its group.
                time.sleep(RETRY_SECONDS * random.uniform(0.5, 1.5))
        raise OutageError("The worker has shut down, and the run's job stayed locked.")

    def _ask(self, request: WriterRequest[Answer]) -> Answer | Busy:
        try:
            answer = self._exchange(request)
        except OSError as error:  # reading an answer, too, may need a descriptor: for a time zone's file
            if self._channel:
                self._channel.close()
            logger.warning("writer_unreachable error=%s", error)
            raise OutageError(f"The writer cannot be reached: {error}") from error
        if isinstance(answer, Failure):
            raise (OutageError if answer.is_outage else RequestError)(answer.message)
        return answer

    def _exchange(self, request: WriterRequest[Answer]) -> Answer | Busy | Failure:
        if not (self._channel and self._channel.is_open):
            self._channel = sockets.connect(sockets.COMMITS)
        self._channel.send(request)
        began = time.monotonic()
        while not (reply := self._channel.receive(RETRY_SECONDS)):
            if not self._channel.is_open or _is_too_late(began):
                self._channel.close()
                raise OutageError("The writer gave no answer.")
        return cast("Answer | Busy | Failure", reply[0])


def _is_past_shutdown() -> bool:
    left = shutdown.seconds_left()
    return left is not None and left < -conf.kill_grace_seconds()


def _is_too_late(began: float) -> bool:
    """A job that was killed at the last moment still gets the time of one call to be recorded."""
    return time.monotonic() - began > background.DATABASE_CALL_SECONDS and _is_past_shutdown()
