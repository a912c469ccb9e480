import pytest
import time_machine

from tests.operating.support import MONDAY


@pytest.fixture
def clock(transactional_db):
    with time_machine.travel(MONDAY, tick=False) as traveller:
        yield traveller
