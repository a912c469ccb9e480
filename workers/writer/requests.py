"""What a pool process asks of the writer. Each request is safe to repeat."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from scheduling.engine.core.transitions import Holder
from scheduling.models.outcomes import Outcome
from workers.protocol.capture import Capture


class Admit(NamedTuple):
    """Asks for a claim on the run whose message came from this queue."""

    run_id: int
    queue: str
    holder: Holder
    #: The worker is shutting down, so it wants only a claim that an earlier request has made.
    is_withdrawn: bool = False


class Refused(Enum):
    """An answer to `Admit`."""

    DRAINED = "drained"


class Settle(NamedTuple):
    """Asks for a run's end to be recorded. The answer is False if another end was recorded before."""

    job_id: int
    run_id: int
    token: str
    outcome: Outcome
    #: On the monotonic clock.
    ended_at: float
    printed: tuple[str, int, str] | None = None
    #: False for a step, whose resident keeps the slot.
    frees_slot: bool = True


class Call(NamedTuple):
    """Asks for `function(*arguments, now)`, in no group."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Failure(NamedTuple):
    """The answer to a request that raised."""

    message: str
    is_outage: bool


class Pulse(NamedTuple):
    """Says that a holder is alive, with the output of its run or step if there is more of it."""

    token: str
    run_id: int
    output: tuple[int, Capture] | None
    #: Its job has `min_tasks`, and it is no resident.
    may_be_poller: bool = False


class Standing(NamedTuple):
    """The answer to a pulse."""

    #: When a store last heard of the holder, on the monotonic clock.
    heard_at: float = 0
    #: The run is no longer the holder's.
    is_gone: bool = False
    #: Which of its runs was cancelled, and by whom.
    cancelled: tuple[int, str] | None = None
    #: The run is a poller that must leave its drained worker.
    is_drained: bool = False
