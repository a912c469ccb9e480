"""What runs in a worker's main process: it reports, serves new classes and settles what the pool could not.

It must never block Celery's event loop, so threads do its database work.
"""
