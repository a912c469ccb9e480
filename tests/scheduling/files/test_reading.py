import tomllib
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings, strategies as st

from scheduling.errors import HorologError
from scheduling.files.disk import LARGEST_FILE
from scheduling.files.lines import key_lines
from scheduling.files.reading import JobFiles, read_entry
from scheduling.files.writing import write_table
from tests.scheduling.files.support import SAVINGS, write


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*names):
    return {job.name: job.definition.stored() for job in JobFiles([*map(Path, names)]).bundle.jobs}


def refusal(*names):
    with pytest.raises(HorologError) as caught:
        read(*names)
    return str(caught.value)


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_gives_the_same_jobs_however_it_was_saved(saving):
    text = "# Köln\n[jobs.'größe']\n\ttitle\t=\t'Übersicht'\nshell = '''\necho a\necho b\n'''\ntimeout = 90\n"
    Path("a.toml").write_bytes(SAVINGS[saving](text.encode()))
    assert read("a.toml") == {"größe": {"title": "Übersicht", "shell": "echo a\necho b\n", "timeout": "90s"}}


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_another_encoding_is_refused_with_its_line(encoding, line):
    Path("a.toml").write_text('[jobs.a]\nshell = "echo Köln"\n', encoding=encoding)
    assert refusal("a.toml") == f"a.toml:{line}: this is not UTF-8 text; save the file as UTF-8."


def test_every_problem_of_every_file_is_listed_at_the_line_of_its_key():
    write(
        Path("d/a.toml"),
        """
        [jobs.first]
        shell = '''
        [jobs.decoy]
        timeout = 1
        '''
        retries = [
            "1s",  # ] not the end
        ]
        timeout = "soon"

        [jobs."with.dot"]
        shel = "true"

        [[chains.c.steps]]
        job = "first"
        [[chains.c.steps]]
        job = "second"
        delay = "later"
        """,
    )
    write(Path("d/deeper/b.toml"), "[jobs.b]\n\nshell = true false")
    places = [line.split(": ")[0] for line in refusal("d").splitlines()]
    assert sorted(places) == ["d/a.toml:12", "d/a.toml:18", "d/a.toml:9", "d/deeper/b.toml:3"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[job.a]\nshell = 'x'", "a.toml:1: 'job' is not a section. Did you mean 'jobs'?"),
        ("[jobs]\nshell = 'x'", "a.toml:2: jobs.shell is not a table; put keys under [jobs.NAME]."),
        ("[[jobs]]\nshell = 'x'", "a.toml:1: jobs is not a table"),
        ("[orders.c]\npriority = 1", "put keys under [orders.CHAIN.ID]"),
        ("[jobs.db.backup]\nshell = 'x'", 'A name with a dot goes in quotes: "db.backup".'),
        ("[jobs.a]\nshell = \u201cx\u201d", "curly quotes"),
        ('[jobs.a]\nshell = "C:\\Users"', "single quotes"),
        ("[jobs.größe]", "A name with an accent"),
        ("[jobs.night backup]", "a blank or a slash"),
        ("[jobs.a]\nshell = echo", 'Text goes in "quotes"'),
        ("[jobs.a]\nshell = 'x'\n[jobs.a]", "a.toml:3: this is not TOML"),
        ("[jobs.a]\nshell = 'x'\nparams = 'a=1'", "a.toml:3: job 'a': params: should be a table"),
        ("[jobs.'ann/a']\nshell = 'x'\nowner = 'bob'", "the table's name says 'ann'"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_slip_is_named_with_its_fix(text, expected):
    write(Path("a.toml"), text)
    assert expected in refusal("a.toml")


def test_a_huge_file_a_missing_one_and_an_empty_folder_are_refused():
    with Path("a.toml").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    Path("empty").mkdir()
    assert "larger than 50 MB" in refusal("a.toml")
    assert refusal("b.toml") == "b.toml: No such file or directory."
    assert refusal("empty") == "empty: this folder holds no .toml file."


def test_a_folder_is_read_without_hidden_files_and_backups():
    for name in ("a.toml", "sub/b.TOML", ".git/c.toml", ".#a.toml", "a.toml~", "notes.md"):
        write(Path("d", name), f"[jobs.'{Path(name).name}']\nshell = 'true'")
    Path("d/sub/loop").symlink_to("..")
    assert list(read("d", "d/a.toml")) == ["a.toml", "b.TOML"]


def test_one_name_in_two_files_is_refused_unless_the_owners_differ():
    write(Path("a.toml"), "[jobs.x]\nshell = 'a'\nowner = 'ann'")
    write(Path("b.toml"), "\n\n[jobs.'bob/x']\nshell = 'b'\n[jobs.'ann/x']\nshell = 'c'")
    assert refusal("a.toml", "b.toml").startswith("b.toml:4: job 'x': is also defined at a.toml:1")
    assert [job.definition.owner for job in JobFiles([Path("b.toml")]).bundle.jobs] == ["bob", "ann"]


def test_base_files_are_overridden_and_extended_key_by_key():
    write(Path("d/lib/one.toml"), "[jobs.x]\nshell = 'one'\nparams = {a = 1, b = 1}\nretries = [1, 2]")
    write(Path("d/lib/two.toml"), "[jobs.x]\nshell = 'two'\n[jobs.y]\nshell = 'y'")
    write(
        Path("d/main.toml"), "base = ['lib/one.toml', 'lib/two.toml']\n[jobs.x]\nparams.b = 2\nretries = [3]"
    )
    expected = {"x": {"shell": "two", "params": {"a": 1, "b": 2}, "retries": ["3s"]}, "y": {"shell": "y"}}
    assert read("d/main.toml") == expected
    assert read("d") == expected


def test_a_jobs_own_base_takes_only_that_job():
    write(Path("d/template.toml"), "[jobs.x]\ntimeout = 5\n[jobs.y]\nshell = 'y'")
    write(Path("d/main.toml"), "[jobs.x]\nbase = 'template.toml'\nshell = 'x'")
    write(Path("other.toml"), "[jobs.z]\nbase = 'd/template.toml'")
    assert read("d/main.toml") == {"x": {"shell": "x", "timeout": "5s"}}
    assert set(read("d")) == {"x", "y"}
    assert "other.toml:2: base: d/template.toml has no job 'z'" in refusal("other.toml")


def test_two_files_may_share_a_base_but_not_both_override_one_job():
    write(Path("common.toml"), "[jobs.x]\nshell = 'x'")
    write(Path("a.toml"), "base = 'common.toml'\n[jobs.x]\ntitle = 'a'")
    write(Path("b.toml"), "base = 'common.toml'")
    write(Path("c.toml"), "base = 'common.toml'\n[jobs.x]\ntitle = 'c'")
    assert read("b.toml", "a.toml") == {"x": {"shell": "x", "title": "a"}}
    assert "is also defined at a.toml:2" in refusal("a.toml", "c.toml")


def test_a_bad_value_in_a_base_file_is_blamed_on_that_file():
    write(Path("common.toml"), "[jobs.x]\nshell = 'x'\ntimeout = 'soon'")
    write(Path("a.toml"), "base = 'common.toml'\n[jobs.x]\ntitle = 'a'")
    assert refusal("a.toml").startswith("common.toml:3: job 'x': timeout")


def test_a_cycle_of_base_files_is_refused():
    write(Path("a.toml"), "base = 'b.toml'")
    write(Path("b.toml"), "[jobs.x]\nbase = 'a.toml'")
    assert (
        "b.toml:2: base: these files build on each other in a cycle: a.toml -> b.toml -> a.toml"
        in refusal("a.toml")
    )


texts = st.text(st.sampled_from("a \t\n\r'\"\\#[]{}=.ü\x1b\u2028"), max_size=8)
values = st.recursive(
    texts | st.integers() | st.booleans(),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=6,
)


@settings(deadline=None, max_examples=60, derandomize=True, database=None)
@given(texts, st.dictionaries(texts, values | st.none() | st.lists(st.none())))
def test_whatever_is_written_is_read_back(stdin, value):
    params = {"nested": value}
    table = tomllib.loads(write_table(("jobs", "a.b"), {"shell": "x", "stdin": stdin, "params": params}))
    definition = read_entry(("jobs", "a.b"), table["jobs"]["a.b"]).definition
    assert (definition.stdin, definition.params) == (stdin, params)


@settings(deadline=None, max_examples=60, derandomize=True, database=None)
@given(st.dictionaries(texts, values), st.booleans())
def test_lines_are_counted_through_any_toml(table, multiline):
    text = tomli_w.dumps(table, multiline_strings=multiline) + "[last]\nkey = 1"
    assert key_lines(text)["last", "key"] == text.count("\n") + 1
