from django.urls import path
from django.views.generic import RedirectView

from scheduling.api import docs, monitoring
from scheduling.api.root import api

urlpatterns = [
    path("healthz", monitoring.healthz, name="horolog-healthz"),
    path("metrics", monitoring.metrics, name="horolog-metrics"),
    path("api/", RedirectView.as_view(pattern_name="horolog-api:openapi-view")),
    path("api/docs/<name>", docs.asset),
    path("api/", api.urls),
]
