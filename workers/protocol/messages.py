"""What the pool process, the guard and the runner say to each other."""

import pickle
import select
import socket
import struct
from collections import deque
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from scheduling.models.outcomes import Outcome
from workers.protocol.capture import Capture

_LENGTH = struct.Struct("!I")


class Cause(Enum):
    """Why the guard ended a job."""

    TIMEOUT = auto()
    CANCEL = auto()
    SHUTDOWN = auto()
    DRAIN = auto()
    LEASE = auto()
    GUARD_DIED = auto()


@dataclass(frozen=True)
class Launch:
    """How to start a child. Without `argv` it is a runner, which the next run with an equal launch reuses."""

    env: dict[str, str]
    cwd: str | None
    nice: int | None
    owner_id: int | None
    argv: list[str] | None = None
    stdin: str = ""
    #: The values of the secrets that it is given, by their settings' names.
    secrets: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Start:
    launch: Launch
    #: Packed, as the guard only passes it on.
    request: bytes
    timeout: float | None


@dataclass(frozen=True)
class Next:
    """A further request for a runner that has answered and waits; its output is added to `capture`."""

    request: bytes
    capture: Capture


@dataclass(frozen=True)
class Ping:
    """Asks for progress."""


@dataclass(frozen=True)
class Stop:
    cause: Cause


@dataclass(frozen=True)
class Progress:
    """The answer to a ping, with the output if there is more of it."""

    capture: Capture | None


@dataclass(frozen=True)
class Printed:
    """All that the job has just printed, for the worker's log."""

    text: str


@dataclass(frozen=True)
class Hook:
    """The runner begins another hook, which has the whole timeout to itself."""


@dataclass(frozen=True)
class Asked:
    """Outer actions by their numbers, each with whether its work is surely committed. None withdraws one.

    The runner tells the guard of each change, so that they outlive it.
    """

    actions: dict[int, tuple[dict[str, Any], bool] | None] = field(default_factory=dict)

    def update(self, news: "Asked") -> None:
        self.actions.update(news.actions)

    def added_to(self, outcome: Outcome) -> Outcome:
        standing = [action for _, action in sorted(self.actions.items()) if action]
        sure = [row for row, is_committed in standing if is_committed]
        doubtful = [row for row, is_committed in standing if not is_committed]
        return replace(outcome, actions=sure, doubtful_actions=doubtful)


@dataclass(frozen=True)
class Reply:
    """After a `final` reply the runner exits, unless it is `reusable`."""

    outcome: Outcome
    final: bool = True
    reusable: bool = False


@dataclass(frozen=True)
class Result:
    """With a `final` result, no process of the job is left."""

    capture: Capture = field(default_factory=Capture)
    outcome: Outcome | None = None
    status: int | None = None
    cause: Cause | None = None
    final: bool = True
    asked: Asked = field(default_factory=Asked)


def pack(message: object) -> bytes:
    data = pickle.dumps(message)
    return _LENGTH.pack(len(data)) + data


class Channel:
    """Messages over a socket. Nothing blocks but `receive`, so a frozen peer cannot hold up a deadline."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._socket = end
        self._incoming, self.outgoing = bytearray(), bytearray()
        self._messages: deque[Any] = deque()
        self.is_open = True

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self.is_open = False
        self._socket.close()

    def send(self, message: object) -> None:
        self.send_packed(pack(message))

    def send_packed(self, data: bytes) -> None:
        self.outgoing += data
        self._write()

    def exchange(self) -> list[Any]:
        """Write and read what can be without waiting, and return the messages that are whole."""
        self._write()
        self._read()
        messages = list(self._messages)
        self._messages.clear()
        return messages

    def receive(self, seconds: float | None = None) -> Any:
        """The next message; `None` if the peer is gone or, after `seconds`, has been silent."""
        while self.is_open and not self._messages:
            if not wait([self], seconds):
                break
            self._write()
            self._read()
        return self._messages.popleft() if self._messages else None

    def flush(self) -> None:
        while self.is_open and self.outgoing:
            wait([self], None)
            self._write()

    def _write(self) -> None:
        try:
            if self.outgoing and self.is_open:
                del self.outgoing[: self._socket.send(self.outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self.outgoing.clear()

    def _read(self) -> None:
        try:
            while self.is_open:
                self._incoming += (data := self._socket.recv(1 << 16))
                self.is_open = bool(data)
                if len(data) < 1 << 16:
                    break
        except BlockingIOError:
            pass
        except OSError:
            self.is_open = False
        while len(self._incoming) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._incoming)[0]
            if len(self._incoming) < end:
                break
            self._messages.append(pickle.loads(self._incoming[_LENGTH.size : end]))
            del self._incoming[:end]


def wait(sources: list[Channel | int], seconds: float | None) -> set[int]:
    """The descriptors that are ready. A channel with something to send is ready once it can."""
    poll = select.poll()
    for source in sources:
        sending = isinstance(source, Channel) and source.outgoing
        poll.register(source, select.POLLIN | (select.POLLOUT if sending else 0))
    return {descriptor for descriptor, _ in poll.poll(None if seconds is None else max(seconds, 0) * 1000)}
