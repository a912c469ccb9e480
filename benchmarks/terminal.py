"""Runs a command whose standard error is a terminal."""

import os
import pty
import subprocess
from collections.abc import Mapping
from contextlib import suppress


def shown_by(command: list[str], env: Mapping[str, str]) -> bytes:
    """What the command writes to standard error."""
    (screen, terminal), written = pty.openpty(), b""
    with subprocess.Popen(command, env={**env, "TERM": "xterm"}, stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # Linux's way to say that the other side has closed
            while chunk := os.read(screen, 65536):
                written += chunk
    os.close(screen)
    return written
