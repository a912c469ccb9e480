"""SQL as migration tools keep it, and statements that touch pg_cron in roundabout ways."""

import pytest
from django.core.management import CommandError

from scheduling.importers.pg_cron import table
from tests.scheduling.files.support import jobs, write
from tests.scheduling.importers.support import AWKWARD, states

REMOVE = "SELECT cron.unschedule('a');"


def add(hour, name="a"):
    return f"SELECT cron.schedule('{name}', '0 {hour} * * *', 'SELECT 1');\n"


@pytest.fixture
def hours(tmp_path):
    """Imports these files, and gives each job's hour or that it is paused."""

    def imported(files):
        for name, text in files.items():
            write(tmp_path / name, text)
        found = states(jobs("import", "pg_cron", tmp_path), "schedule")
        return {name: text if text == "paused" else int(text.split()[1]) for name, text in found.items()}

    return imported


@pytest.mark.parametrize(
    ("name", "key", "expected"),
    [
        ("pg-down-section", "schedule", {"sweep": "0 2 * * *", "sums": "0 5 * * *"}),
        ("pg-down-section", "sql", {"sweep": "SELECT 1", "sums": "SELECT 3"}),
        ("pg-self-unschedule.sql", "sql", {"once": "paused"}),
        ("pg-drop-extension.sql", "sql", {"new": "SELECT 2"}),
        ("pg-search-path.sql", "sql", {"seen": "SELECT 1", "unseen": "SELECT 2"}),
        ("pg-timezone.sql", "timezone", {"morning": "Asia/Tokyo"}),
        ("pg-update-or.sql", "schedule", {"a": "0 4 * * *", "b": "0 4 * * *", "c": "0 3 * * *"}),
    ],
)
def test_awkward_scripts_give_what_the_server_has(name, key, expected):
    assert states(jobs("import", "pg_cron", AWKWARD / name), key) == expected


@pytest.mark.parametrize(
    ("up", "down"),
    [
        ("-- migrate:up transaction:false", "--migrate:down"),
        ("-- +goose Up\n-- +goose StatementBegin", "-- +goose StatementEnd\n-- +goose down"),
        ("-- +migrate Up notransaction", "-- +migrate Down"),
        ("-- Up Migration", "-- Down Migration"),
        ("", "---- create above / drop below ----"),
        ("-- // add a job", "-- //@UNDO"),
        ("# Jobs, it's said\n# --- !Ups", "# --- !Downs"),
        ("-- Up", "-- Down"),
    ],
)
def test_a_down_section_is_not_replayed(hours, up, down):
    assert hours({"1.sql": f"{up}\n{add(1)}{down}\n{REMOVE}"}) == {"a": 1}


@pytest.mark.parametrize(
    ("up", "down"),
    [
        ("1_a.up.sql", "1_a.down.sql"),
        ("2024-01-01-120000_a/up.sql", "2024-01-01-120000_a/down.sql"),
        ("V1__a.sql", "U1__a.sql"),
        ("001.do.a.sql", "001.undo.a.sql"),
        ("deploy/a.sql", "revert/a.sql"),
        ("1_a.sql", "1_a_rollback.sql"),
        ("sqls/20240101-a-up.sql", "sqls/20240101-a-down.sql"),
    ],
)
def test_a_down_file_is_not_replayed(hours, up, down):
    assert hours({up: add(1), down: REMOVE}) == {"a": 1}


@pytest.mark.parametrize(
    ("first", "second", "others"),
    [
        ("V1__z.sql", "V1.1__a.sql", {}),
        ("z/V1_9__z.sql", "a/V1.10__a.sql", {}),
        ("V9__z.sql", "R__a.sql", {}),
        ("B2__all.sql", "V3__a.sql", {"V1__gone.sql": add(9, "gone")}),
        ("20231231120000_z.sql", "20240101_a.sql", {}),
        ("9_z/migration.sql", "10_a/migration.sql", {}),
        ("1_up.sql", "2_scale_down.sql", {}),
        ("deploy/z.sql", "deploy/a.sql", {"sqitch.plan": "%project=p\n\nz 2024\n@v1 2024\na [z] 2024"}),
        ("deploy/a@v1.sql", "deploy/a.sql", {"sqitch.plan": "a 2024\n@v1 2024\na [a@v1] 2024"}),
        (
            "z.sql",
            "a.sql",
            {"log.yaml": "databaseChangeLog:\n- include:\n  file: z.sql\n- include:\n  file: a.sql"},
        ),
    ],
)
def test_versions_go_in_their_tools_order(hours, first, second, others):
    assert hours({first: add(1), second: add(2)} | others) == {"a": 2}


@pytest.mark.parametrize("other", [add(2), REMOVE])
def test_a_job_on_which_files_without_an_order_disagree_is_paused(hours, other):
    files = {"jobs.sql": add(1) + add(3, "b"), "more.sql": other + add(3, "b")}
    assert hours(files) == {"a": "paused", "b": 3}


def test_folders_with_the_same_versions_have_no_order(hours):
    assert hours({"dev/1_a.sql": add(1), "prod/1_a.sql": add(2)}) == {"a": "paused"}


def test_a_migration_in_another_language_pauses_the_jobs_that_it_names(hours):
    program = """op.execute("SELECT cron.schedule('a', '@daily', 'SELECT 2')")"""
    assert hours({"1_a.sql": add(1) + add(3, "b"), "2_a.py": program}) == {"a": "paused", "b": 3}


FUNCTION = "CREATE FUNCTION drop_job(n text) RETURNS void AS $$ BEGIN PERFORM cron.unschedule(n); END $$;"
ONLY_A, BOTH = {"a": "paused", "b": 2}, {"a": "paused", "b": "paused"}


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (f"{FUNCTION} SELECT public.drop_job('a');", {"b": 2}),
        (f"{FUNCTION} SELECT drop_job(name) FROM tenants;", BOTH),
        (f"{FUNCTION} SELECT cron.schedule('a', '@daily', 'SELECT drop_job(''x'')');", ONLY_A),
        ("CREATE FUNCTION f() RETURNS bool AS $$ SELECT cron.unschedule('a') $$ LANGUAGE sql;", ONLY_A),
        ("SELECT cron.schedule('b', '@daily', $$SELECT cron.unschedule('a')$$);", BOTH),
        ("DO $$ BEGIN EXECUTE format('SELECT cron.unschedule(%L)', 'a'); END $$;", {"b": 2}),
        ("DO $$ BEGIN EXECUTE 'SELECT cron.unschedule(' || f() || ')'; END $$;", BOTH),
        (
            "DO $$ DECLARE n text; BEGIN FOREACH n IN ARRAY ARRAY['a'] "
            "LOOP PERFORM cron.unschedule(n); END LOOP; END $$;",
            {"b": 2},
        ),
        (
            "DO $$ BEGIN PERFORM cron.unschedule('a'); PERFORM cron.unschedule('x'); "
            "EXCEPTION WHEN others THEN NULL; END $$;",
            ONLY_A,
        ),
        ("DO $$ BEGIN RAISE NOTICE 'see cron.unschedule(1)'; END $$;", {"a": 1, "b": 2}),
        ("WITH x AS (DELETE FROM cron.job WHERE jobname = 'a' RETURNING 1) SELECT 1;", BOTH),
        ("UPDATE cron.job SET active = false FROM t WHERE t.name = jobname;", BOTH),
        ("INSERT INTO cron.job (jobname) VALUES ('a') ON CONFLICT DO NOTHING;", ONLY_A),
        ("SELECT cron.unschedule(42);", BOTH),
        (
            "DO $$ BEGIN IF f() THEN PERFORM cron.unschedule('x'); END IF; "
            "PERFORM cron.unschedule('a'); END $$;",
            ONLY_A,
        ),
        ("SELECT cron.schedule('a', '@daily', 'CALL ${schema}.f()');", ONLY_A),
        (f"\\if :live\n{REMOVE}\n\\endif", ONLY_A),
        ("\\i elsewhere.sql", BOTH),
        (f"BEGIN; {REMOVE}", ONLY_A),
        (f"SET ROLE ann; {add(3)}", {"a": 1, "b": 2, "a-2": "paused"}),
        ("ALTER ROLE me SET search_path = cron; SELECT unschedule('a');", ONLY_A),
        ("SELECT set_config('search_path', 'cron', false); DELETE FROM job WHERE jobname = 'a';", {"b": 2}),
        ("DELETE FROM job; DELETE FROM cron.job_run_details; SELECT * FROM cron.job;", {"a": 1, "b": 2}),
        ("ALTER DATABASE shop SET cron.timezone = 'Asia/Tokyo';", BOTH),
        ("ALTER SYSTEM SET cron.launch_active_jobs TO off;", BOTH),
        (f"DROP SCHEMA cron CASCADE; CREATE EXTENSION pg_cron; {add(3)}", {"a": 3}),
        (f"DROP EXTENSION pg_cron; {add(3)}", {"a": "paused"}),
        (f"BEGIN; {add(3)} {add(25, 'b')} COMMIT;", BOTH),
        (f"--changeset ann:2 context:test\n{REMOVE}\n--changeset ann:3\n{add(2, 'b')}", ONLY_A),
        (
            f"CREATE PROCEDURE p() AS $$ BEGIN PERFORM drop_job('a'); END $$; {FUNCTION} CALL p();",
            {"b": 2},
        ),
        (
            "CREATE EXTENSION pg_net; SELECT cron.unschedule('a') "
            "WHERE EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_net');",
            {"b": 2},
        ),
        (f"TRUNCATE cron.job; {add(3)}", {"a": 3}),
        (f"SELECT cron.unschedule({'(' * 500}'a'{')' * 500});", BOTH),
        (f"DO $$ {'BEGIN ' * 500} PERFORM cron.unschedule('a'); {'END; ' * 500} $$;", BOTH),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_statement_is_replayed_in_full_or_pauses_what_it_may_concern(hours, statement, expected):
    assert hours({"1.sql": add(1) + add(2, "b") + statement}) == expected


def test_a_script_that_takes_too_many_steps_is_refused(hours, monkeypatch):
    monkeypatch.setattr(table, "MOST_STEPS", 1000)
    with pytest.raises(CommandError, match="more than 1,000 steps"):
        hours(
            {"1.sql": "".join(add(1, number) + "UPDATE cron.job SET active = true;" for number in range(50))}
        )
