"""Copies jobs' output to the worker's log, for `HOROLOG_LOG_OUTPUT`."""

import logging
import re

LONGEST_LINE = 16_000

logger = logging.getLogger("horolog.output")
logger.setLevel(logging.INFO)  # whatever the worker's level, since the setting has asked for these

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


class OutputLog:
    """Makes one record of each line, with its job and its run."""

    def __init__(self) -> None:
        self._job, self._run_id, self._unfinished = "", 0, ""

    def begin(self, job: str, run_id: int) -> None:
        self.finish()
        self._job, self._run_id = job, run_id

    def add(self, text: str) -> None:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            self._write(line)
        if len(self._unfinished) >= LONGEST_LINE:
            self.finish()

    def finish(self) -> None:
        if self._unfinished:
            self._write(self._unfinished)
            self._unfinished = ""

    def _write(self, line: str) -> None:
        text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], line.removesuffix("\r"))
        facts = {"job": self._job, "run": self._run_id}
        for begin in range(0, len(text) or 1, LONGEST_LINE):
            logger.info(
                "job=%s run=%s %s", self._job, self._run_id, text[begin : begin + LONGEST_LINE], extra=facts
            )
