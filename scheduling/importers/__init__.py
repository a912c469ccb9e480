"""Translates other schedulers' jobs into job files.

It stores no job; only the takeover from django-celery-beat writes, to that app's rows.
"""

FORMATS = ("crontab", "system-crontab", "django-celery-beat", "pg_cron", "lightdb", "jobscheduler")
