"""For HOROLOG_IMPORTS: this process's clock is off by the seconds in the file that CLOCK_FILE names."""

import mmap
import os
import time
from pathlib import Path
from types import SimpleNamespace

import time_machine

from tests.faults import witness


def _wrong_time_ns():
    return real.time_ns() + offset[0] * 10**9


if name := os.environ.get("CLOCK_FILE"):
    with Path(name).open("r+b") as file:  # mapped, so that the clock needs no free descriptor
        offset, real = memoryview(mmap.mmap(file.fileno(), 8)).cast("q"), time_machine.escape_hatch.time
    time_machine.travel(time.time()).start().time_ns = _wrong_time_ns
    witness.time = SimpleNamespace(time=real.time, time_ns=real.time_ns, sleep=time.sleep)
