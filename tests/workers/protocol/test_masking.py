import json
import shlex
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.protocol.masking import Masker

SECRET = "pa'ss/w\"örd&1"


@pytest.mark.parametrize(
    "spell", [str, repr, json.dumps, quote, shlex.quote, lambda text: repr(text.encode())]
)
def test_a_secret_is_masked_as_programs_spell_it(spell):
    assert Masker([SECRET])(spell(SECRET)).strip("b'\"") == "***"


@given(st.lists(st.sampled_from(["abab", "ab", "a", "bc", "ababc", "\n", "x"])), st.data())
def test_however_a_stream_is_split_it_is_masked_as_a_whole(pieces, data):
    text, masker = "".join(pieces) + ".", Masker(["ababc", "abab", "bcx"])
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    reads = [text[begin:end] for begin, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert "".join(map(masker.feed, reads)) + masker.flush() == masker(text)


def test_the_half_of_a_secret_that_a_killed_job_has_printed_is_masked():
    masker = Masker([SECRET])
    assert masker.feed(f"using {SECRET[:6]}") + masker.flush() == "using ***"


def test_each_line_of_a_key_is_masked_by_itself():
    assert Masker(["-----\nMIIEvQIBADAN\nBgkqhkiG9w0B\n"])("  BgkqhkiG9w0B,") == "  ***,"
