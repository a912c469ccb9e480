"""The broker and Redis: messages, slots and the second heartbeat.

All that it keeps there can be rebuilt from the database.
"""
