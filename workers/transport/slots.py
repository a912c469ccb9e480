"""Slots and heartbeats in Redis: the fast gate before the claim. All of it can be rebuilt from the rows."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from scheduling.engine.claims import Delivered
from scheduling.models import Lock, Run
from workers.transport import broker

HOLDERS = "horolog:holders"
HEARTBEATS = "horolog:heartbeats"
SLOT_PREFIX = "horolog:slot:"
NO_CAP = -1


class Slot(NamedTuple):
    name: str
    cap: int = NO_CAP
    exclusive: bool = False


_NOW = "local time = redis.call('TIME'); local now = time[1] + time[2] / 1e6\n"

# A slot is a sorted set of holders' tokens, in which an exclusive holder has the score 1.
_TAKE = f"""{_NOW}
local token, slots = ARGV[1], cjson.decode(ARGV[2])
if redis.call('HEXISTS', '{HOLDERS}', token) == 1 then return false end
for _, slot in ipairs(ARGV[3] == 'check' and slots or {{}}) do
    local key = '{SLOT_PREFIX}' .. slot[1]
    local full = slot[2] >= 0 and redis.call('ZCARD', key) >= slot[2]
    if full or redis.call('ZCOUNT', key, 1, 1) > 0 then return slot[1] end
end
for _, slot in ipairs(slots) do
    redis.call('ZADD', '{SLOT_PREFIX}' .. slot[1], slot[3] and 1 or 0, token)
end
redis.call('HSET', '{HOLDERS}', token, cjson.encode({{now, slots}}))
return false
"""

_FREE = f"""
local held = redis.call('HGET', '{HOLDERS}', ARGV[1])
for _, slot in ipairs(held and cjson.decode(held)[2] or {{}}) do
    redis.call('ZREM', '{SLOT_PREFIX}' .. slot[1], ARGV[1])
end
redis.call('HDEL', '{HOLDERS}', ARGV[1])
"""

_HEARTBEAT = f"{_NOW} redis.call('ZADD', '{HEARTBEATS}', now, ARGV[1])"


def needed_by(run: Delivered) -> list[Slot]:
    definition = run.definition
    names = [lock.name for lock in definition.locks]
    shared = dict(Lock.objects.filter(name__in=names).values_list("name", "max_shared")) if names else {}
    return [
        Slot(f"job:{run.job_id}", definition.cap),
        Slot(f"class:{run.class_id}", run.max_processes or NO_CAP),
        *(
            Slot(
                f"lock:{lock.name}", 1 if lock.exclusive else shared.get(lock.name) or NO_CAP, lock.exclusive
            )
            for lock in definition.locks
        ),
    ]


def held_by(run: Run) -> list[Slot]:
    locks = [Slot(f"lock:{name}", exclusive=exclusive) for name, exclusive in (run.locks or {}).items()]
    return [Slot(f"job:{run.job_id}"), Slot(f"class:{run.process_class_id}"), *locks]


def take(token: str, slots: Iterable[Slot]) -> str | None:
    """Take all the slots, or none and return the name of one that is full."""
    full = broker.store().eval(_TAKE, 0, token, json.dumps(list(slots)), "check")
    return str(full) if full else None


def free(token: str) -> None:
    broker.store().eval(_FREE, 0, token)


def heartbeat(token: str) -> None:
    broker.store().eval(_HEARTBEAT, 0, token)


def holders() -> dict[str, float]:
    """For how many seconds each holder has had its slots."""
    held, now = broker.store().hgetall(HOLDERS), _now()
    return {str(token): now - json.loads(text)[0] for token, text in held.items()}


def heard_within(lease: float) -> set[str]:
    broker.store().zremrangebyscore(HEARTBEATS, 0, _now() - lease)
    return set(map(str, broker.store().zrange(HEARTBEATS, 0, -1)))


def _now() -> float:
    seconds, microseconds = broker.store().time()
    return seconds + microseconds / 1e6


def free_leaked(held: Mapping[str, float], running: Mapping[str, Run], claim_seconds: float) -> None:
    """Free the slots of holders that run nothing. Read `held` first: slots are taken before the row."""
    for token, age in held.items():
        if token not in running and abs(age) > claim_seconds:
            free(token)


def restore(run: Run) -> None:
    broker.store().eval(_TAKE, 0, run.holder, json.dumps(held_by(run)), "restore")
