"""The one process of a worker that commits its claims and settlements, in groups, and sends its heartbeats.

It talks to the database and to Redis for the pool processes. It keeps nothing that they cannot ask for again.
"""
