"""Everything that touches Celery, Redis or a child process."""
