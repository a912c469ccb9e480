"""The one process of a worker that commits its claims and settlements, in groups, and sends its heartbeats.

It talks to the database and to Redis for the main process and the pool processes. If it dies, they ask its
successor again for whatever it had not confirmed.
"""
