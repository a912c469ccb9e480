import pytest
from django.contrib.auth.models import User

from tests.scheduling.admin.support import Visitor


@pytest.fixture
def root(clock):
    return Visitor(User.objects.create_superuser("root"))
