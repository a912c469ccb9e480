"""Residents, which take step after step, and the runs that `min_tasks` keeps going."""
