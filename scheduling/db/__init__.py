"""Helpers for SQL, for connections and for the schema's version.

They know Django's database layer and none of Horolog's models.
"""
