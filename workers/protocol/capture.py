"""A job's output in bounded memory: its head, its tail, and its first error line."""

import re

HEAD = 100_000
TAIL = 100_000
ERROR_LINE = re.compile(r"\n(\[ERROR\][^\n]{0,500})")


class Capture:
    def __init__(self) -> None:
        self.head = ""
        self.tail = ""
        self.length = 0
        self.error_line = ""
        self._recent = "\n"

    def add(self, text: str) -> None:
        self.length += len(text)
        if "\n" not in self.error_line:
            self._look_for_error(text)
        room = HEAD - len(self.head)
        self.head += text[:room]
        self.tail = (self.tail + text[room:][-TAIL:])[-TAIL:]

    def note(self, remark: str) -> None:
        """Add a line of Horolog's own."""
        ends_a_line = (self.tail or self.head or "\n").endswith("\n")
        self.add(f"{'' if ends_a_line else chr(10)}[horolog] {remark}\n")

    def parts(self) -> tuple[str, int, str]:
        return self.head, self.length - len(self.head) - len(self.tail), self.tail

    def last_line(self) -> str:
        end = (self.head[-2000:] + self.tail)[-2000:]
        return next((line.strip() for line in reversed(end.splitlines()) if line.strip()), "")[:500]

    def _look_for_error(self, text: str) -> None:
        """A line may arrive in pieces; `error_line` ends with a line break once it is whole."""
        recent = self._recent + text
        if found := ERROR_LINE.search(recent):
            self.error_line = found[1] + ("\n" if found.end() < len(recent) else "")
        self._recent = recent[-600:]
