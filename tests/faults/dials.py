"""Sets the clock of a process that imports `tests.faults.clocks`."""

import uuid


class Dial:
    """Start the process with `env`."""

    def __init__(self, folder, seconds=0):
        self._path = folder / f"clock-{uuid.uuid4().hex}"
        self.env = {"CLOCK_FILE": str(self._path)}
        self.set(seconds)

    def set(self, seconds):
        self.seconds = seconds
        draft = self._path.with_suffix(".draft")
        draft.write_text(str(round(seconds)))
        draft.replace(self._path)
