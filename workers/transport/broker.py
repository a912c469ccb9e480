"""The project's Celery app, and Redis clients whose every call has a time limit."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import celery
import redis
from kombu.transport.redis import Channel
from redis.backoff import NoBackoff
from redis.retry import Retry

from scheduling import conf
from scheduling.errors import one_line

TASK = "horolog.run"
LAST_PRIORITY = 9
CALL_SECONDS = 2
TIME_LIMITS = {"socket_timeout": CALL_SECONDS, "socket_connect_timeout": CALL_SECONDS}

# Celery's current app is local to the thread that made it, which is the one that loads Django.
app: celery.Celery = celery.current_app._get_current_object()  # type: ignore[attr-defined]


def user_tasks() -> dict[str, Callable[..., Any]]:
    return {
        name: task.run for name, task in app.tasks.items() if not name.startswith(("celery.", "horolog."))
    }


def url() -> str:
    return str(app.conf.broker_write_url or "")


def queues() -> redis.Redis:
    """The Redis that has the messages."""
    return _client(url())


def store() -> redis.Redis:
    """The Redis that has the slots and heartbeats."""
    return _client(conf.text("HOROLOG_REDIS_URL") or url())


def refusal() -> str | None:
    """Why Redis takes no write now, if it takes none."""
    try:
        for client in {queues(), store()}:
            client.set("horolog:probe", 1, ex=60)
    except redis.OutOfMemoryError as error:
        return f"it is out of memory ({error})"
    except redis.RedisError as error:
        return one_line(error) or type(error).__name__
    return None


def queue_keys(queue: str) -> list[str]:
    """The lists in which kombu keeps the queue's messages of the first and of the last priority."""
    options = app.conf.broker_transport_options
    key = f"{options.get('global_keyprefix', '')}{queue}"
    last = max(
        step for step in options.get("priority_steps", Channel.priority_steps) if step <= LAST_PRIORITY
    )
    return [key, f"{key}{options.get('sep', Channel.sep)}{last}"] if last else [key]


@lru_cache(maxsize=4)
def _client(address: str) -> redis.Redis:
    address = address.replace("redis+socket://", "unix://").replace("virtual_host=", "db=")
    # One retry, for a pooled connection that died while idle; a timeout is not worth waiting for twice.
    once = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
    return redis.Redis.from_url(address, decode_responses=True, retry=once, **TIME_LIMITS)
