from django.core.cache import cache


def test_clearing_the_cache_leaves_the_brokers_messages(db, redis_server):
    cache.set("greeting", "hello")
    with redis_server.client() as client:
        client.lpush("default", "a message")
        cache.clear()
        assert (cache.get("greeting"), client.llen("default")) == (None, 1)
