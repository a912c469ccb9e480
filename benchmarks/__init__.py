"""Horolog beside its peers, with real processes: `uv run --group peers python -m benchmarks --help`.

Each module of `cases` says how it measures. `bench` has the servers and takes the medians, `stock` and
`schedules` make the jobs, `bursts` times one scheduler's burst, and `peers` is what the peers' processes run.
"""
