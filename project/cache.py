"""Django's cache, in a Redis database that it shares with the broker."""

from django.core.cache.backends.redis import RedisCache


class SharedRedisCache(RedisCache):
    def clear(self) -> None:
        """Django's own would flush the whole database, queued messages included."""
        client = self._cache.get_client(write=True)
        for key in client.scan_iter(f"{self.key_prefix}:*", count=1000, _type="string"):
            client.unlink(key)
