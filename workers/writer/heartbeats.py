"""One heartbeat for all of a worker's runs. Each store has a thread, so a frozen one silences no other."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

from scheduling import conf
from scheduling.engine.core import liveness
from scheduling.models import output
from workers import background
from workers.background import logging_failures
from workers.protocol.capture import Capture
from workers.transport import slots
from workers.writer import marking
from workers.writer.requests import Pulse, Standing

#: A holder that has missed this many pulses is frozen or gone, and has no part in the heartbeats.
MISSED_PULSES = 3


def pause_seconds() -> float:
    """The time between two pulses, and between two heartbeats."""
    return min(0.5, conf.lease_seconds() / 12)


@dataclass
class _Holder:
    run_id: int
    pulsed_at: float = 0
    unsaved: tuple[int, Capture] | None = None
    heard_by_redis_at: float = 0
    by_database: Standing = Standing()  # noqa: RUF009


class Heartbeats:
    def __init__(self) -> None:
        self._holders: dict[str, _Holder] = {}
        self._pause, self._written_at = pause_seconds(), 0.0
        background.thread(
            "database_heartbeat", lambda: self._repeat("database_heartbeat", self._tell_database)
        )
        background.thread("marks", self._publish_marks)
        background.thread("redis_heartbeat", lambda: self._repeat("redis_heartbeat", self._tell_redis))

    def hear(self, pulse: Pulse) -> Standing:
        holder = self._holders.setdefault(pulse.token, _Holder(pulse.run_id, time.monotonic()))
        holder.pulsed_at, holder.unsaved = time.monotonic(), pulse.output or holder.unsaved
        known = holder.by_database
        return known._replace(heard_at=max(known.heard_at, holder.heard_by_redis_at))

    def _repeat(self, name: str, tell: Callable[[Mapping[str, _Holder]], None]) -> NoReturn:
        while True:
            time.sleep(self._pause)
            if holders := self._lively():
                with logging_failures(name):
                    tell(holders)

    def _publish_marks(self) -> NoReturn:
        while True:
            time.sleep(self._pause)
            with logging_failures("marking"):
                marking.marks.publish()

    def _lively(self) -> dict[str, _Holder]:
        """The holders that have lately sent a pulse. A slow one is remembered for a lease, to be answered."""
        lively, lease = {}, conf.lease_seconds()
        for token, holder in self._holders.copy().items():
            silence = time.monotonic() - holder.pulsed_at
            if silence <= MISSED_PULSES * self._pause:
                lively[token] = holder
            elif silence > lease:
                self._holders.pop(token, None)
        return lively

    def _tell_redis(self, holders: Mapping[str, _Holder]) -> None:
        sent_at = time.monotonic()
        slots.heartbeat(holders)
        for holder in holders.values():
            holder.heard_by_redis_at = sent_at

    def _tell_database(self, holders: Mapping[str, _Holder]) -> None:
        if time.monotonic() - self._written_at >= conf.lease_seconds() / 12:
            liveness.heartbeat({token: holder.run_id for token, holder in holders.items()})
            self._written_at = time.monotonic()
        asked_at = time.monotonic()
        records = liveness.records(holders)
        for token, holder in holders.items():
            holder.by_database = _standing(records.get(token), asked_at)
        for holder in holders.values():
            if unsaved := holder.unsaved:
                output.store(unsaved[0], *unsaved[1].parts())
                if holder.unsaved is unsaved:
                    holder.unsaved = None


def _standing(record: liveness.Record | None, asked_at: float) -> Standing:
    """The lease counts from the heartbeat that the row has, as the rescuer's count of silence does."""
    if not record:
        return Standing(is_gone=True)
    if record.silence is None:
        return Standing(cancelled=record.cancelled)
    return Standing(asked_at - max(record.silence.total_seconds(), 0), cancelled=record.cancelled)
