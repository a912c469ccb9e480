"""Takes a database job's rows one at a time: a few for the log, some as actions, and none to keep."""

import logging
import reprlib
from collections.abc import Sequence
from typing import Any

from scheduling.actions import Rows
from scheduling.models import Reason, RunState
from scheduling.models.outcomes import Outcome

LOGGED_ROWS = 10
KNOWN_COLUMNS = frozenset({"type", "result", "msg"})

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


class Results:
    def __init__(self, logger: logging.Logger, takes_actions: bool) -> None:
        self._logger, self._takes_actions = logger, takes_actions
        self._columns: list[str] = []
        self._count = 0
        self._actions = Rows()
        self._committed = 0

    def note(self, text: str) -> None:
        self._logger.info("%s", text.replace("\n", "\n  "))  # so that no data passes for an [ERROR] line

    def begin(self, columns: Sequence[str]) -> None:
        """The rows that follow are another result set's."""
        self._columns, self._count = [column.lower() for column in columns], 0

    def add(self, values: Sequence[object]) -> None:
        self._count += 1
        if self._count <= LOGGED_ROWS:
            if self._count == 1 and self._takes_actions and KNOWN_COLUMNS.isdisjoint(self._columns):
                self.note("These rows have no column 'type', so they are not actions:")
            pairs = zip(self._columns, values, strict=True)
            self.note("  " + ", ".join(f"{name}={_brief.repr(value)}" for name, value in pairs))
        if self._takes_actions:
            # Of two columns with one name, the one that is not NULL counts.
            pairs = zip(self._columns, values, strict=True)
            self._take({name: value for name, value in pairs if value is not None})

    def commit(self) -> None:
        """The work behind the actions so far is committed, so a later error leaves them standing."""
        self._committed = len(self._actions.kept)

    def outcome(self, message: str, failure: str = "") -> Outcome:
        """`failure` is the reason of one."""
        if self._actions.dropped and not failure:
            message, failure = self._actions.excess, Reason.RESULT
        state = RunState.FAILED if failure else RunState.SUCCEEDED
        return Outcome(state, failure, message, actions=self._actions.kept[: self._committed])

    def _take(self, row: dict[str, Any]) -> None:
        if "type" in self._columns:
            self._actions.add(row)
