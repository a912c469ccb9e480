"""The operator's console. It reads through `scheduling.access`, and writes as any other way in does."""

from scheduling.admin import changes, grants, inbox, incidents, jobs, orders, resources, runs, tokens

__all__ = ["changes", "grants", "inbox", "incidents", "jobs", "orders", "resources", "runs", "tokens"]
