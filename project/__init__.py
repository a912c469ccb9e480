"""The ready-made Django project around the two apps: wiring only.

Importing `project.celery` chooses these settings and makes its app the current one. That is not done here,
so that the supervisor of `up` stays small.
"""
