"""Real servers and real Horolog processes, for the tests, the fault harness and the benchmarks.

`waiting` polls for a condition, `processes` starts and breaks one program, `servers` has Redis, PostgreSQL
and MariaDB, and `cluster` puts a whole installation together. `forking` and `templates` spare it imports and
migrations. Nothing here needs pytest; the fixtures are in tests/conftest.py.
"""
