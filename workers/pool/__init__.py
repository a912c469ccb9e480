"""What runs in a pool process: it admits a run, watches it and settles it.

It talks to the database, to Redis and to its guard, and runs no job's code itself.
"""
