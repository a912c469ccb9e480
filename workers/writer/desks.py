"""The writer's two sockets. The main process owns them, so requests queue up while a writer is replaced."""

import os
import socket
import tempfile
from pathlib import Path
from typing import Any

from workers.protocol.messages import Channel, wait

# The environment reaches pool processes whether they are forked or spawned.
VARIABLE = "_HOROLOG_WRITER_FOLDER"
COMMITS, PULSES = "commits", "pulses"
LONGEST_PARENT = 70


def make_folder() -> str:
    """Make the sockets' folder, which only this user can enter. A socket's path must be short."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_PARENT
    os.environ[VARIABLE] = tempfile.mkdtemp(prefix="horolog-", dir=None if is_short else "/tmp")
    return os.environ[VARIABLE]


def address(name: str) -> str:
    return str(Path(os.environ[VARIABLE], name))


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address(name))
    listener.listen(socket.SOMAXCONN)
    return listener


def connect(name: str) -> Channel:
    """A channel to the writer. If there is no reaching it now, the channel is closed."""
    channel = Channel(end := socket.socket(socket.AF_UNIX))
    if end.connect_ex(address(name)):
        channel.close()
    return channel


class Desk:
    """The writer's end of one socket."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._channels: dict[int, Channel] = {}

    def requests(self, seconds: float | None) -> list[tuple[Channel, Any]]:
        """All that has come from pool processes that are still there, waiting so long for the first."""
        found = []
        for descriptor in wait([self._listener.fileno(), *self._channels.values()], seconds):
            if descriptor not in self._channels:
                channel = Channel(self._listener.accept()[0])
                self._channels[channel.fileno()] = channel
                continue
            channel = self._channels[descriptor]
            messages = channel.exchange()
            if channel.is_open:
                found += [(channel, message) for message in messages]
            else:
                self._channels.pop(descriptor).close()
        return found
