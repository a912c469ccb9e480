"""What a pool process asks of the writer. Each request is safe to repeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, NamedTuple, Self, TypeVar

from scheduling.engine import Busy, Holder
from scheduling.models.outcomes import Outcome
from workers.kinds.request import Request
from workers.protocol.capture import Capture

Answer = TypeVar("Answer")
Handler = Callable[[Sequence[Any]], Sequence[object]]


class WriterRequest(Generic[Answer]):
    """A request for the writer's main loop, which replies with an `Answer`, `Busy` or a `Failure`."""

    @classmethod
    def handled_by(cls, handler: Callable[[Sequence[Self]], Sequence[Answer | Busy]]) -> tuple[type, Handler]:
        """Pair this class with its handler. Here mypy checks what the handler takes and what it answers."""
        return cls, handler


class Refused(Enum):
    DRAINED = "drained"


@dataclass
class Admit(WriterRequest[Request | Refused | None]):
    """Asks for a claim on the run whose message came from this queue."""

    run_id: int
    queue: str
    holder: Holder
    #: The worker is shutting down, so it wants only a claim that an earlier request has made.
    is_withdrawn: bool = False


@dataclass
class Settle(WriterRequest[bool]):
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


@dataclass
class NextStep(WriterRequest[Request | str | None]):
    """Asks for an idle resident's next step, or else for its reason to end, if it has one."""

    run_id: int
    token: str
    idle_seconds: float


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
