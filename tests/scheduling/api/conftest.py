import pytest

from tests.scheduling import support
from tests.scheduling.api.support import Caller


@pytest.fixture
def alice(clock):
    return Caller.of(support.user("alice"))


@pytest.fixture
def bob(clock):
    return Caller.of(support.user("bob"))


@pytest.fixture
def root(clock):
    return Caller.of(support.user("root", is_superuser=True))
