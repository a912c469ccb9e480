"""The Python jobs of the benchmarks. Those that are timed note in a file when their first line ran."""

import time
from pathlib import Path
from typing import NamedTuple

import scheduling
from scheduling.context import Context

INIT_SECONDS = 2


class Start(NamedTuple):
    name: str
    due: float
    at: float


@scheduling.job(name="nothing")
def nothing(context: Context) -> None:
    pass


@scheduling.job(name="note")
def note(context: Context) -> None:
    _note(time.time(), context.job, context)


@scheduling.job(name="resident")
class Resident:
    def init(self, context: Context) -> None:
        time.sleep(INIT_SECONDS)
        _note(time.time(), "init", context)

    def process(self, context: Context) -> bool:
        _note(time.time(), str(context.order_id), context)
        return True


def starts(folder: Path, prefix: str = "") -> list[Start]:
    """What was noted by the processes that work in `folder`, under names that begin with `prefix`."""
    path = folder / "starts"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    fields = (line.split() for line in lines if line.startswith(prefix))
    return [Start(name, float(due), float(at)) for name, due, at in fields]


def _note(at: float, name: str, context: Context) -> None:
    with Path("starts").open("a") as file:
        file.write(f"{name} {context.due_at.timestamp()} {at}\n")
