"""The web process. project/gunicorn.py has its server's settings."""

from django.conf import settings
from django.core.wsgi import get_wsgi_application

from scheduling.db import timeouts

# Beat and the workers retry on a dead connection. A request cannot, so it checks first.
settings.DATABASES["default"]["CONN_HEALTH_CHECKS"] = True

application = get_wsgi_application()
timeouts.limit_calls(30)
