"""Who may see and do what, and the audit trail of who did.

It only reads users, grants and owners; the admin, the API and the worker ask here and decide nothing.
"""

from scheduling.access.permissions import (
    granted,
    is_trusted,
    may_grant,
    permits,
    refusal_to_run,
    refusals_to_define,
    refusals_to_edit,
    require,
    require_to_override,
)
from scheduling.access.visibility import (
    chains,
    changes,
    find,
    is_shared_as_widely,
    jobs,
    mention,
    of_jobs,
    orders,
    owned,
    runs,
    sees_all,
)

__all__ = [
    "chains",
    "changes",
    "find",
    "granted",
    "is_shared_as_widely",
    "is_trusted",
    "jobs",
    "may_grant",
    "mention",
    "of_jobs",
    "orders",
    "owned",
    "permits",
    "refusal_to_run",
    "refusals_to_define",
    "refusals_to_edit",
    "require",
    "require_to_override",
    "runs",
    "sees_all",
]
