"""Django's cache, in a Redis database that it shares with the broker."""

from typing import Any

import redis
from django.core.cache.backends.redis import RedisCache

from workers.transport import clients


class SharedRedisCache(RedisCache):
    def clear(self) -> None:
        """Django's own would flush the whole database, queued messages included."""
        client = self._cache.get_client(write=True)
        for key in client.scan_iter(f"{self.key_prefix}:*", count=1000, _type="string"):
            client.unlink(key)


class SentinelPool:
    """Django asks a pool's class for the pool of an address."""

    @staticmethod
    def from_url(url: str, **options: Any) -> redis.ConnectionPool:
        return clients.of_address(url, **options).connection_pool
