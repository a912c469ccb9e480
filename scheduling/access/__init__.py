"""Who may see and do what, and the audit trail of who did.

It only reads users, grants and owners; the admin, the API and the worker ask here and decide nothing.
"""

from scheduling.access.permissions import (
    granted,
    holds_grant,
    is_trusted,
    may_view,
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
    dependencies,
    find,
    incidents,
    is_shared_as_widely,
    jobs,
    live_runs,
    mention,
    of_jobs,
    orders,
    owned,
    required_job,
    runs,
    seen_with,
    sees_all,
)

__all__ = [
    "chains",
    "changes",
    "dependencies",
    "find",
    "granted",
    "holds_grant",
    "incidents",
    "is_shared_as_widely",
    "is_trusted",
    "jobs",
    "live_runs",
    "may_view",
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
    "required_job",
    "runs",
    "seen_with",
    "sees_all",
]
