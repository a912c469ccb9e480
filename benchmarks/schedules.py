"""Cron schedules that all fall due at one instant, and then not for an hour."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

DIFFERENT = 1000
ZONES = (
    "UTC",
    "Europe/Berlin",
    "America/New_York",
    "America/Los_Angeles",
    "America/Sao_Paulo",
    "Asia/Kolkata",
    "Asia/Tokyo",
    "Australia/Sydney",
)


class Schedule(NamedTuple):
    second: int
    minute: int
    hours: str
    zone: str

    @property
    def cron(self) -> str:
        return f"{self.second} {self.minute} {self.hours} * * *"


def due_at(due: float, count: int, kinds: int, zones: tuple[str, ...] = ZONES) -> list[Schedule]:
    """One for each of `count` jobs, `kinds` of them different: each has its own set of further hours."""
    different = []
    for kind in range(kinds):
        zone = zones[kind % len(zones)]
        local = datetime.fromtimestamp(due, ZoneInfo(zone))
        later = [bit + 1 for bit in range(kind.bit_length()) if kind >> bit & 1]
        hours = sorted((local.hour + offset) % 24 for offset in (0, *later))
        different.append(Schedule(local.second, local.minute, ",".join(map(str, hours)), zone))
    return [different[number % kinds] for number in range(count)]
