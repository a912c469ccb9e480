"""The operator's console.

It reads through `access`, and writes only by calling an operation or the catalog.
"""

from scheduling.admin import (
    approvals,
    changes,
    gaps,
    grants,
    hosts,
    inbox,
    incidents,
    jobs,
    orders,
    resources,
    runs,
    tokens,
)

__all__ = [
    "approvals",
    "changes",
    "gaps",
    "grants",
    "hosts",
    "inbox",
    "incidents",
    "jobs",
    "orders",
    "resources",
    "runs",
    "tokens",
]
