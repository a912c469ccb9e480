import pytest

from tests.api.support import Caller
from tests.operating import support
from tests.operating.conftest import clock

__all__ = ["clock"]


@pytest.fixture
def alice(clock):
    return Caller.of(support.user("alice"))


@pytest.fixture
def bob(clock):
    return Caller.of(support.user("bob"))


@pytest.fixture
def root(clock):
    return Caller.of(support.user("root", is_superuser=True))
