"""The project's Celery app. Celery's current app is local to a thread, so the one that loads Django asks."""

import celery

app: celery.Celery = celery.current_app._get_current_object()  # type: ignore[attr-defined]
