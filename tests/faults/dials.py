"""Sets the clock of a process that imports `tests.faults.clocks`."""

import mmap
import uuid


class Dial:
    """Start the process with `env`."""

    def __init__(self, folder, seconds=0):
        self._path = folder / f"clock-{uuid.uuid4().hex}"
        self.env = {"CLOCK_FILE": str(self._path)}
        self._path.write_bytes(bytes(8))
        with self._path.open("r+b") as file:
            self._offset = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
        self.set(seconds)

    def set(self, seconds):
        self.seconds = seconds
        self._offset[0] = round(seconds)
