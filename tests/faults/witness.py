"""A job that keeps a journal of its start and its end. Run as a script, this is the shell job.

A killed job writes no end. So each also holds a kernel lock on a file of its own, which only its end or its
death lets go, and each start lists the others that hold theirs at that instant. No clock is compared.
"""

import fcntl
import json
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path


class Journal:
    def __init__(self, folder="."):
        self.folder = Path(folder, "witness")
        self._lines, self._locks = self.folder / "journal", self.folder / "alive"
        self._locks.mkdir(parents=True, exist_ok=True)

    def read(self, event):
        with self._alone():
            entries = map(json.loads, self._lines.read_text().splitlines())
        return [entry for entry in entries if entry["event"] == event]

    def write(self, event, **facts):
        with self._alone() as lines:
            self._append(lines, event, facts)

    def alive(self):
        """The ids of the runs whose job is at work now."""
        with self._alone():
            return {int(key.partition(".")[0]) for key in self._alive()}

    @contextmanager
    def present(self, facts):
        key = f"{facts['run']}.{os.getpid()}.{time.time_ns()}"
        with self._alone() as lines:
            beside = self._alive()
            proof = (self._locks / key).open("w")
            fcntl.flock(proof, fcntl.LOCK_EX)
            self._append(lines, "start", {"key": key, "pid": os.getpid(), "beside": beside, **facts})
        with proof:
            yield
            self.write("end", key=key, run=facts["run"])

    def raise_flag(self, name):
        (self.folder / name).touch()

    def lower_flag(self, name):
        (self.folder / name).unlink()

    def has_flag(self, name):
        return (self.folder / name).exists()

    @contextmanager
    def _alone(self):
        with self._lines.open("a") as lines:
            fcntl.flock(lines, fcntl.LOCK_EX)
            yield lines

    def _append(self, lines, event, facts):
        lines.write(json.dumps({"event": event, "at": time.time(), **facts}) + "\n")

    def _alive(self):
        keys = []
        for path in self._locks.iterdir():
            with path.open() as proof:
                try:
                    fcntl.flock(proof, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    keys.append(path.name)
        return keys


def own_facts():
    """What Horolog tells every job in its environment."""
    told = {
        name: os.environ.get(f"HOROLOG_{name.upper()}", "") for name in ("job", "due_at", "order_id", "step")
    }
    return told | {"run": int(os.environ["HOROLOG_RUN_ID"]), "attempt": int(os.environ["HOROLOG_ATTEMPT"])}


def work(seconds=0, failures=0, held=False, file=None):
    """Take `seconds` and, if `held`, wait to be released. The first `failures` attempts return False."""
    journal, facts = Journal(), own_facts() | {"file": file}
    with journal.present(facts):
        time.sleep(seconds)
        while held and not journal.has_flag(f"release-{facts['run']}"):
            time.sleep(0.05)
    return facts["attempt"] > failures


if __name__ == "__main__":
    params = {
        name.removeprefix("HOROLOG_PARAM_").lower(): json.loads(value)
        for name, value in os.environ.items()
        if name.startswith("HOROLOG_PARAM_")
    }
    sys.exit(not work(**params))
