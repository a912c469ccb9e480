import pytest
from django.core.management import CommandError

from scheduling.models import Job
from tests.rig.servers import Postgres
from tests.scheduling.files.support import SAMPLES, SAVINGS, jobs, stored, write
from tests.scheduling.importers import real_pg_cron
from tests.scheduling.importers.support import AWKWARD, coming, import_and_apply

# Given to the importer and to the real extension alike.
MIGRATION = r"""
CREATE TABLE paths (path text DEFAULT 'C:\', note text DEFAULT 'cron; isn''t called here');
/* SELECT cron.schedule('commented', /* nested */ '* * * * *', 'SELECT 0'); */
SELECT cron.schedule('0 3 1 * *', 'VACUUM paths') WHERE NOT EXISTS (SELECT 1 FROM cron.job);
SELECT cron.schedule('escapes', '*/5 * * * *', E'SELECT \'K\303\266ln\u00e9\',\n''x''');
select CRON.Schedule ( 'quotes' , -- a comment
    '0 4 * * mon-fri'::text, $outer$SELECT $$a;b$$, '--'$outer$ );
SELECT * FROM cron.schedule(job_name := 'named', command => 'SELECT ' || '1', schedule := '@daily');
SELECT cron.schedule('twice', '1 1 * * *', 'SELECT 1'), cron.schedule('twice', '2 2 * * *', 'SELECT 2');
SELECT cron.schedule('seconds', '30 0 10 * * *', 'SELECT 6');
SELECT cron.schedule('by-id', '* * * * *', 'SELECT 1');
SELECT cron.unschedule(8);
SELECT cron.schedule_in_database('elsewhere', '0 5 * * *', 'SELECT 1', 'template1', NULL, false);
SELECT cron.schedule('altered', '0 6 * * *', 'SELECT 1');
SELECT cron.alter_job((SELECT jobid FROM cron.job WHERE jobname = 'altered'), schedule := '0 7 * * *');
UPDATE cron.job SET command = 'SELECT 7', active = false WHERE jobname IN ('altered', 'absent');
SELECT cron.schedule('altered', '0 8 * * *', 'SELECT 8');
SELECT cron.schedule('old_' || 'a', '* * * * *', 'SELECT 1'), cron.schedule('old_b', '* * * * *', 'SELECT 1');
SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname LIKE 'old%';
SELECT cron.schedule('guarded', '* * * * *', 'SELECT 1'), cron.schedule('looked-up', '* * * * *', 'SELECT 1');
SELECT cron.schedule('looped', '* * * * *', 'SELECT 1'), cron.schedule('deleted', '* * * * *', 'SELECT 1');
DELETE FROM cron.job WHERE jobname = 'deleted';
DO $block$
DECLARE found_id bigint; job record;
BEGIN
    IF NOT EXISTS (SELECT 1 FROM pg_extension WHERE extname = 'pg_cron') THEN RETURN; END IF;
    IF EXISTS (SELECT 1 FROM cron.job WHERE jobname = 'absent') THEN
        PERFORM cron.schedule('not-taken', '* * * * *', 'SELECT 1');
    ELSIF EXISTS (SELECT 1 FROM cron.job WHERE jobname = 'guarded') THEN
        PERFORM cron.unschedule('guarded');
    ELSE
        PERFORM cron.unschedule('twice');
    END IF;
    BEGIN PERFORM cron.unschedule('absent'); EXCEPTION WHEN others THEN NULL; END;
    SELECT jobid INTO found_id FROM cron.job WHERE jobname = 'looked-up' LIMIT 1;
    IF found_id IS NOT NULL THEN PERFORM cron.unschedule(found_id); END IF;
    FOR job IN SELECT jobid FROM cron.job WHERE jobname = 'looped' LOOP
        PERFORM cron.unschedule(job.jobid);
    END LOOP;
    PERFORM cron.schedule('in-block', '0 9 * * *', $$SELECT 9$$);
END $block$;
COMMIT;
BEGIN; SELECT cron.schedule('rolled-back', '* * * * *', 'SELECT 1'); ROLLBACK;
"""


@pytest.fixture(scope="module")
def pg_cron():
    with Postgres(options={"shared_preload_libraries": "pg_cron"}) as server:
        with server.connect() as connection:
            connection.execute("CREATE EXTENSION pg_cron")
            connection.execute(MIGRATION)
        yield server


@pytest.fixture
def imported(tmp_path):
    return lambda text, source="pg_cron": jobs("import", source, write(tmp_path / "a.sql", text))


def test_jobs_made_in_real_pg_cron_import_from_its_table(db, pg_cron, settings, tmp_path):
    settings.HOROLOG_CONNECTION_SHOP = pg_cron.url()
    import_and_apply(tmp_path, "pg_cron", "--connection", "shop")
    with pg_cron.connect() as connection:
        rows = connection.execute("SELECT schedule, command, active FROM cron.job ORDER BY jobid").fetchall()
    ours = [
        (job.definition.schedule, job.definition.sql, job.state == "active")
        for job in Job.objects.order_by("pk")
    ]
    assert len(rows) == 9
    assert ours == [(" ".join(schedule.split()[:5]), command, active) for schedule, command, active in rows]
    job = stored("quotes").definition
    assert (job.connection, job.mode, job.catch_up, job.time_limit) == ("shop", "asap", "none", None)
    assert coming(stored("quotes"), "2027-07-02T12:00Z", 1) == ["2027-07-05 04:00"]
    assert job.zone.utcoffset(job.start_at).total_seconds() == 0
    assert stored("elsewhere").definition.connection == "template1"


def test_replaying_a_script_gives_what_real_pg_cron_made_of_it(db, pg_cron, settings, imported):
    settings.HOROLOG_CONNECTION_SHOP = pg_cron.url()
    live, replayed = jobs("import", "pg_cron", "shop"), imported(MIGRATION)
    assert replayed.jobs == {name: job | {"timezone": "UTC"} for name, job in live.jobs.items()}
    assert "a.sql:9: pg_cron has no seconds field" in replayed.err


def test_generated_scripts_give_no_active_job_that_real_pg_cron_lacks(tmp_path):
    with Postgres(options={"shared_preload_libraries": "pg_cron"}) as server:
        states = real_pg_cron.compare(server, tmp_path, [*range(36), 2056, 3349, 3531])
    assert states["active"] > states["paused"] > 0


def test_lightdbs_view_gives_modes_and_zones_and_another_users_job_is_paused(db, pg_cron, settings):
    settings.HOROLOG_CONNECTION_LIGHT = url = pg_cron.create_database()
    with pytest.raises(CommandError, match=r"Cannot read cron\.job on the connection 'light'"):
        jobs("import", "lightdb", "light")
    with pg_cron.connect(url.rpartition("/")[2]) as connection:
        connection.execute("""
            CREATE SCHEMA cron;
            CREATE TABLE cron.job AS SELECT jobid, jobname, username, '*/10 * * * * *' AS schedule,
                'SELECT 1' AS command, 'localhost' AS nodename, inet_server_port() AS nodeport,
                current_database() AS database, true AS active
                FROM (VALUES (1, 'mine', 'postgres'), (2, 'hers', 'ann')) AS t (jobid, jobname, username);
            CREATE VIEW cron.lt_job AS SELECT *, 'fixed' AS mode, '-10' AS timezone FROM cron.job
        """)
    mine, hers = jobs("import", "lightdb", "light").jobs.values()
    assert (mine["schedule"], mine["mode"], mine["timezone"]) == ("*/10 * * * * *", "fixed", "-10")
    assert "paused" not in mine
    assert "rights of ann" in hers["paused"]


def test_the_lightdb_sample_is_replayed_with_lightdbs_defaults(db, settings, tmp_path):
    settings.HOROLOG_CONNECTION_SHOP = "postgresql://localhost/shop"
    import_and_apply(tmp_path, "lightdb", SAMPLES / "lightdb.sql")
    found = {job.name: job.definition for job in Job.objects.all()}
    assert {name: (job.schedule, job.timezone, job.mode, job.sql) for name, job in found.items()} == {
        "vacuum": ("30 3 * * 6", "8", "next", "VACUUM"),
        "nightly": ("0 3 * * *", "8", "next", "VACUUM"),
        "tick": ("*/10 * * * * *", "8", "asap", "INSERT INTO ticks VALUES (now(), 'a;b')"),
        "hawaii": ("0 10 * * *", "-10", "next", "DELETE FROM t WHERE k = 'old'"),
        "once": ("30 0 10 * * *", "8", "single", "ANALYZE"),
    }
    assert {(job.timeout, job.stop_on_error, job.connection) for job in found.values()} == {
        (180, False, "shop")
    }


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_script_gives_the_same_jobs_however_it_was_saved(tmp_path, imported, saving):
    (tmp_path / "b.sql").write_bytes(SAVINGS[saving](MIGRATION.encode()))
    assert jobs("import", "pg_cron", tmp_path / "b.sql").jobs == imported(MIGRATION).jobs


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("SELECT cron.schedule('a', '* * * * *', format('CALL %I()', 'x'))", "command is computed"),
        ("SELECT cron.schedule('a', :'when', 'SELECT 1')", "schedule is computed"),
        ("SELECT cron.schedule('a', '@daily', 'SELECT 1') FROM tenants", "depends on the server"),
        (
            "DO $$ BEGIN IF is_live() THEN PERFORM cron.unschedule('a'); END IF; END $$",
            "may have been removed",
        ),
        ("SELECT cron.unschedule(jobid) FROM cron.job WHERE command ~ 'x'", "may have been removed"),
        (
            "UPDATE cron.job SET active = false WHERE jobname = 'a' AND now() > '2027-01-01'",
            "may have been changed",
        ),
        ("SELECT cron.schedule('a', '@reboot', 'SELECT 1')", "start-up"),
    ],
)
def test_what_only_a_server_could_tell_pauses_the_job_and_names_the_line(imported, statement, reason):
    printed = imported(f"SELECT cron.schedule('a', '@daily', 'SELECT 1');\n{statement};")
    assert reason in printed.jobs["a"]["paused"]
    assert any("a.sql:2: " in line and reason in line for line in printed.err.splitlines())


def test_calls_that_are_not_replayed_are_reported(imported):
    printed = imported(r"""
        CREATE FUNCTION f() RETURNS bigint AS $$ SELECT cron.schedule('f', '@daily', 'x') $$ LANGUAGE sql;
        COPY cron.job (schedule, command) FROM stdin;
        @daily	it's data
        \.
        \i more.sql
        SELECT cron.schedule('light', '@daily', 'SELECT 1', 'asap');
        SELECT cron.schedule('a', '5 seconds', 'SELECT 1')
    """)
    assert (list(printed.jobs), printed.jobs["a"]["max_backlog"]) == (["a"], 1)
    left_out = [line.split(": ")[1] for line in printed.err.splitlines() if line.startswith("left out")]
    assert [place.rpartition(":")[2] for place in left_out] == ["2", "5", "6", "1"]


def test_a_folder_of_migrations_is_replayed_in_their_order(tmp_path):
    write(tmp_path / "V2__add.sql", "SELECT cron.schedule('a', '@daily', 'SELECT 2')")
    write(tmp_path / "V10__change.sql", "SELECT cron.schedule('a', '@daily', 'SELECT 10')")
    assert jobs("import", "pg_cron", tmp_path).jobs["a"]["sql"] == "SELECT 10"


@pytest.mark.parametrize("opening", ["'", "$a$", "/* /* */", '"'])
def test_what_is_never_closed_is_refused_at_its_line(imported, opening):
    with pytest.raises(CommandError, match=r"a\.sql:2: .* is never closed"):
        imported(f"SELECT 1;\nSELECT {opening}\n;")


def test_a_job_that_is_scheduled_after_connecting_elsewhere_is_paused(imported, tmp_path):
    script = (AWKWARD / "pg-other-database.sql").read_text()
    found = imported(f"SELECT cron.schedule('first', '@daily', 'SELECT 1');\n{script}").jobs
    assert ("paused" in found["first"], "\\c archive" in found["trim"]["paused"]) == (False, True)
    write(tmp_path / "all/1.sql", "\\connect archive\n\\i 2.sql\n")
    write(tmp_path / "all/2.sql", "SELECT cron.schedule('included', '@daily', 'SELECT 1');")
    assert "archive" in jobs("import", "pg_cron", tmp_path / "all").jobs["included"]["paused"]
