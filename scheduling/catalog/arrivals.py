"""Turns the files of a watched folder into orders: one for each file and content, whoever sees it."""

import hashlib
import os
import uuid
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import PurePath
from typing import NamedTuple

from scheduling import engine
from scheduling.access.audit import SCHEDULER
from scheduling.catalog import orders
from scheduling.db import clock, sql
from scheduling.definitions import Entry, OrderDefinition
from scheduling.engine import maintenance
from scheduling.models import Arrival, Chain

LONGEST_NAME = 180


class Stamp(NamedTuple):
    """What any write to a file changes. Hosts that share a folder see the same."""

    size: int
    modified: int
    changed: int

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Sighting(NamedTuple):
    """A file that has stopped changing, with what was stored of it before it was read."""

    path: str
    stamp: Stamp
    content: str
    known: Arrival | None


def place_of(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def known(chain: Chain) -> dict[str, Arrival]:
    return {arrival.place: arrival for arrival in Arrival.objects.filter(chain=chain)}


def take(chain: Chain, sightings: Sequence[Sighting]) -> None:
    """Store each sighting with its order, unless another worker has stored that file meanwhile."""
    with engine.transaction(clock.now()) as tx:
        current = Chain.objects.select_for_update(no_key=True).filter(pk=chain.pk).first()
        if not current or current.definition.watch != chain.definition.watch:
            return
        places = [place_of(each.path) for each in sightings]
        stored = {row.place: row for row in Arrival.objects.filter(chain=chain, place__in=places)}
        for place, each in zip(places, sightings, strict=True):
            row = stored.get(place)
            if (row and row.stamp) != (each.known and each.known.stamp):
                continue
            if _is_new(each, row):
                order = orders.store(tx, current, _order_for(each.path), SCHEDULER)
                maintenance.doubt_file(tx, order, datetime.fromtimestamp(each.stamp.changed / 1e9, UTC))
            row = row or tx.add(Arrival(chain=current, place=place))
            tx.set(row, stamp=str(each.stamp), content=each.content, gone_at=None)


def note_presence(rows: Collection[Arrival], present: Collection[str]) -> None:
    """Note which of these files are gone, and which are back."""
    gone = [row.pk for row in rows if not row.gone_at and row.place not in present]
    back = [row.pk for row in rows if row.gone_at and row.place in present]
    for ids, moment in ((gone, clock.now()), (back, None)):
        if ids:
            Arrival.objects.filter(pk__in=sql.among(ids)).update(gone_at=moment)


def _is_new(sighting: Sighting, row: Arrival | None) -> bool:
    """Whether it has new content, or was delivered anew after it had gone. A `touch` is neither."""
    if not row or row.content != sighting.content:
        return True
    return bool(row.gone_at) and Stamp(*map(int, row.stamp.split())).modified != sighting.stamp.modified


def _order_for(path: str) -> Entry[OrderDefinition]:
    name = "".join(each if each.isprintable() else "_" for each in PurePath(path).name).strip()[:LONGEST_NAME]
    return Entry.read(OrderDefinition, f"{name}-{uuid.uuid4().hex[:8]}", {"params": {"file": path}})
