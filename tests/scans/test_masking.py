from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keywatch import keynames
from scans import masking
from tests.console.alerts.conftest import instances


@pytest.mark.parametrize(
    ("name", "masked"),
    [
        ("user:1042:profile", "user:•••:profile"),
        ("session:zelda", "session:•••"),
        ("zelda", "•••"),
        ("zelda:Cart", "•••:Cart"),
        ("tenant:zelda:orders:*", "tenant:•••:orders:*"),
        ("user:info@shop.app", "user:•••"),
        ("rate_limit_10.0.0.7_count", "rate_limit_•••_count"),
        ("cart:{7}:items", "cart:{•••}:items"),
        ("user:张三", "user:•••"),
        (r"cache:\xac\xeduser", "cache:•••"),
    ],
)
def test_a_name_keeps_only_words_for_kinds_of_keys(name, masked):
    assert masking.name(name) == masking.name(masked) == masked


def test_the_operator_can_keep_more_words(settings):
    settings.KEYWATCH_MASK_KEEPS = {"recs"}
    assert masking.name("Recs:zelda") == "Recs:•••"


@pytest.mark.parametrize(
    ("sentence", "masked"),
    [
        ("Request 1234 is still open, and covers cart:zelda.", "Request 1234 is still open, and covers cart:•••."),
        ("Deleted 1,200 keys (3.5 MiB), 30% of the server's memory.", None),
        ("Until Sat 09 Jan 14:00 UTC, on Redis 8.8.0, with --allow-monitor.", None),
        ("There is no key 555 123 456 in database 0.", "There is no key 555 ••• ••• in database 0."),
        ("The policy protects 4111111111111111.", "The policy protects •••."),
        ("Asked to inspect “the first one”.", "Asked to inspect “•••”."),
    ],
)
def test_a_sentence_keeps_its_own_words_and_figures(sentence, masked):
    assert masking.sentence(sentence) == (masked or sentence)


def test_a_known_name_is_hidden_even_if_it_reads_as_prose():
    assert masking.sentence("Deleted the 12, of 12 KiB.", ["the 12"]) == "Deleted •••, of 12 KiB."


@given(st.binary(max_size=8), st.binary(max_size=8), st.sampled_from(["{}", "Holds {}.", "(“{}”)", "{{{}}}"]))
def test_a_secret_is_hidden_whatever_surrounds_it(before, after, frame):
    name = keynames.show(before + b"zelda" + after)
    assert "zelda" not in masking.name(name) + masking.sentence(frame.format(name))


def test_data_is_masked_by_whose_it_is_also_in_fields_that_nobody_listed(db):
    (masked,), (plain,) = instances(mask_key_names=True), instances(team="other")
    facts = {
        "key": "a:zelda",
        "key_base64": "YQ==",
        "latest_seen": [{"zelda": "On zelda."}],
        "bytes": 5,
        "state": "open",
    }
    rows = [
        {"instance": masked.pk, **facts},
        {"instance": plain.pk, **facts},
        {"summary": "Saw zelda.", "who": "zelda"},
    ]
    assert masking.Masker().data(rows) == [
        {**rows[0], "key": "•••:•••", "key_base64": None, "latest_seen": [{"•••": "On •••."}]},
        rows[1],
        {"summary": "Saw •••.", "who": "zelda"},
    ]


def test_a_link_keeps_its_ids_and_not_its_names(db):
    (masked,) = instances(mask_key_names=True)
    link = masking.Masker().data({"url": "/add/?finding=1234&action=unlink&key=1234&other=zelda"}, masked.pk)["url"]
    assert unquote(link) == "/add/?finding=1234&action=unlink&key=•••&other=•••"
