from contextlib import closing

from django.db import transaction

from scheduling.db import sql, timeouts

LOOKUP = "SELECT id FROM growing WHERE id = %s"


def full_scans_of_a_lookup():
    count = "SELECT pg_stat_get_xact_numscans('growing'::regclass)"
    with transaction.atomic():
        [(before,)] = sql.execute(count)
        sql.execute(LOOKUP, 1)
        return sql.execute(count)[0][0] - before


def test_a_plan_for_a_small_table_does_not_outlast_its_growth(pg_cluster):
    with closing(timeouts.limited_connection(10)) as own, timeouts.using(own):
        sql.execute("CREATE TABLE growing (id int PRIMARY KEY) WITH (autovacuum_enabled = off)")
        sql.execute("INSERT INTO growing VALUES (1)")
        sql.execute("ANALYZE growing")
        assert [full_scans_of_a_lookup() for _ in range(10)] == [1] * 10
        sql.execute("INSERT INTO growing SELECT generate_series(2, 50000)")
        assert full_scans_of_a_lookup() == 1
        sql.refresh_plans()
        assert full_scans_of_a_lookup() == 0
