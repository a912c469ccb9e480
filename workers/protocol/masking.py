"""Keeps secrets out of what a job prints and returns."""

import json
import logging
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
#: A line or a word of a secret is masked by itself from this length on.
SHORTEST_PART = 8
#: So is the beginning of one with which the output ends, as when the job was killed.
SHORTEST_BEGINNING = 4


class Masker:
    """Masks each secret as it is, and as JSON, Python and addresses spell it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        whole = {each for secret in secrets for each in (secret, secret.strip()) if each.strip()}
        parts = {word for secret in whole for word in secret.split() if len(word) >= SHORTEST_PART}
        self._spellings = sorted({each for text in whole | parts for each in _spellings(text)})
        longest_first = sorted(self._spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if whole else None
        self._longest = len(longest_first[0]) if whole else 0
        self._held = ""

    def __bool__(self) -> bool:
        return bool(self._pattern)

    def __call__(self, value: Any) -> Any:
        """The text with its secrets masked, or likewise the lists and tables of JSON."""
        if not self._pattern or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        masked, count = self._pattern.subn(MASK, str(value))
        return masked if count else value

    def feed(self, text: str) -> str:
        """Mask the next piece of a stream. An end that may be the beginning of a secret is held back."""
        if not self._pattern:
            return text
        text = self._held + text
        end = self._first_undecided(text)
        for found in self._pattern.finditer(text):
            if found.start() < end < found.end():
                end = found.end()
        self._held = text[end:]
        return self._pattern.sub(MASK, text[:end])

    def flush(self) -> str:
        """What was held back, at the end of the stream."""
        held, self._held = self._held, ""
        return MASK if len(held) >= SHORTEST_BEGINNING else str(self(held))

    def _first_undecided(self, text: str) -> int:
        for start in range(max(len(text) - self._longest + 1, 0), len(text)):
            rest = text[start:]
            place = bisect_right(self._spellings, rest)
            if place < len(self._spellings) and self._spellings[place].startswith(rest):
                return start
        return len(text)


@contextmanager
def in_logs(masker: Masker) -> Iterator[None]:
    """Mask the records that this process logs meanwhile, whichever handlers they go to."""
    make = logging.getLogRecordFactory()

    def masked(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        with suppress(TypeError, ValueError, KeyError):  # a handler reports a wrong format
            record.msg, record.args = masker(record.getMessage()), ()
        if record.exc_info:
            record.exc_text = masker(logging.Formatter().formatException(record.exc_info))
            record.exc_info = None
        return record

    logging.setLogRecordFactory(masked if masker else make)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make)


def _spellings(text: str) -> set[str]:
    escaped = json.dumps(text)[1:-1]
    encoded = text.encode(errors="surrogateescape")
    written = (
        repr(text)[1:-1],
        repr(encoded)[2:-1],
        *(text.replace("'", quoted) for quoted in (r"'\''", r"\'", "'\"'\"'", "''")),
        encoded.decode(errors="replace"),
    )
    return {
        text,
        escaped,
        escaped.replace("/", r"\/"),
        quote(encoded),
        quote(encoded, ""),
        quote_plus(encoded),
        *written,
    }
