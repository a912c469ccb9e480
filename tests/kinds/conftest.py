import pytest

from tests.kinds.support import Database
from tests.rig.receivers import HttpReceiver, SmtpReceiver


@pytest.fixture(scope="module")
def postgres(postgres_server):
    url = postgres_server.create_database()
    yield Database("postgres", url, postgres_server)
    postgres_server.drop_database(url)


@pytest.fixture(scope="module")
def mariadb(mariadb_server):
    return Database("mariadb", mariadb_server.create_database(), mariadb_server)


@pytest.fixture
def sqlite(tmp_path):
    return Database("sqlite", f"sqlite:///{tmp_path}/shop.sqlite3")


@pytest.fixture(params=["postgres", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def unblocked(django_db_blocker):
    """pytest-django forbids every connection of Django's, also to a job's own database."""
    with django_db_blocker.unblock():
        yield


@pytest.fixture
def web():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture
def smtp(settings):
    with SmtpReceiver() as receiver:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = receiver.host, receiver.port
        yield receiver
