from contextlib import closing

import pytest

from tests.rig.servers import Postgres
from tests.scheduling.cron.support import Shop
from tests.scheduling.support import call

ROLES = """
    CREATE ROLE keeper LOGIN PASSWORD 'hunter2';
    CREATE ROLE guarded LOGIN PASSWORD 'hunter2';
    CREATE ROLE alice LOGIN;
    CREATE ROLE bob LOGIN;
    CREATE ROLE outsider LOGIN;
"""


@pytest.fixture(scope="session")
def cron_server():
    """Its database `postgres` has the real pg_cron. It asks `keeper` and `guarded` for their passwords."""
    with Postgres(options={"shared_preload_libraries": "pg_cron", "autovacuum": "off"}) as server:
        rules = "host all keeper,guarded all scram-sha-256\nhost all all all trust\n"
        (server.folder / "data/pg_hba.conf").write_text(rules)
        with server.connect() as connection:
            connection.execute(f"{ROLES} CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO alice, bob")
        server.restart()
        yield server


@pytest.fixture
def bare_shop(cron_server):
    url = cron_server.create_database()
    shop = Shop(cron_server, url.rpartition("/")[2])
    shop.query(
        "postgres", f"ALTER DATABASE {shop.database} OWNER TO keeper; GRANT ALL ON SCHEMA public TO PUBLIC"
    )
    with closing(shop.service):
        yield shop
    cron_server.drop_database(url)


@pytest.fixture
def shop(db, bare_shop, settings):
    settings.HOROLOG_CONNECTION_SHOP = bare_shop.url()
    call("cron", "install", "shop")
    bare_shop.query("keeper", "GRANT USAGE ON SCHEMA cron TO alice, bob, guarded")
    return bare_shop
