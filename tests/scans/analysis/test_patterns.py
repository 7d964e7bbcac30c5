import base64
import json
import random
import string
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scans.analysis import patterns
from scans.analysis.patterns import KEYS, OTHER
from scans.analysis.shapes import polish, rough_shapes
from scans.analysis.tally import Tally
from scans.analysis.thresholds import compile_glob

IDS = [
    "7",
    "1042",
    "550e8400-e29b-41d4-a716-446655440000",
    "ABCDEFAB-cdef-41d4-abcd-446655440000",
    "d41d8cd98f00b204e9800998ecf8427e",
    "2026-03-14",
    "20260314",
    "ann@example.com",
    "bo.b+tag7@mail.example.co.uk",
    "01ARZ3NDEKTSV4RRFFQ69G5FAV",
]


def shape(name):
    return polish(rough_shapes([name])[0])


def tally_of(names):
    tally = Tally()
    for start in range(0, len(names), 4000):
        batch = names[start : start + 4000]
        tally.add_small(batch, np.full(len(batch), 100))
        tally = Tally.from_state(json.loads(json.dumps(tally.to_state())))
    tally.patterns.tidy()
    return {pattern: tally.patterns.totals[row, KEYS] for pattern, row in tally.patterns.rows.items()}


@pytest.mark.parametrize("separator", ":/|_.-#")
def test_ids_become_a_star_whatever_the_separator(separator):
    shapes = {value: shape(separator.join(["user", value, "profile"]).encode()) for value in IDS}
    assert shapes == dict.fromkeys(IDS, f"user{separator}*{separator}profile".encode())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (b"log:2026-03-14T10:30:00Z:web", b"log:*:web"),
        (b"rate:10.0.3.4:login", b"rate:*:login"),
        (b"order:12:item:7", b"order:*:item:*"),
        (b"api:v2:s3:feed:cafe", b"api:v2:s3:feed:cafe"),
        (b"user123:cart", b"user*:cart"),
        (b"balance:-5", b"balance:*"),
        (b"{user:7}:cart", b"{user:*}:cart"),
        ("用户:42:资料".encode(), "用户:*:资料".encode()),
        (b"\xac\xed\x00\x05t\x00\x07user:12", b"*user:*"),
        (b"blob:\xff\x00a\n\x9c:meta", b"blob:*:meta"),
        (b"", b""),
    ],
)
def test_shapes(name, expected):
    assert shape(name) == expected


@given(st.lists(st.binary(max_size=300), max_size=20))
def test_a_name_has_the_same_shape_in_any_batch(names):
    assert rough_shapes(names) == [rough_shapes([name])[0] for name in names]
    assert all(len(polish(each)) <= 256 for each in rough_shapes(names))


def test_names_and_tokens_without_a_telling_form_are_folded():
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(9000)]
    names = [f"user:{word}:profile".encode() for word in words]
    names += [b"token:" + base64.urlsafe_b64encode(chance.randbytes(18)) for _ in range(9000)]
    names += [f"job:{uuid.UUID(int=chance.getrandbits(128))}".encode() for _ in range(9000)]
    names += [b"user:settings:%d" % n for n in range(3000)] + [b"shard%d:lock" % n for n in range(30)] + [b"config"]
    chance.shuffle(names)
    assert tally_of(names) == {
        b"user:*:profile": 9000,
        b"token:*": 9000,
        b"job:*": 9000,
        b"user:settings:*": 3000,
        b"shard*:lock": 30,
        b"config": 1,
    }


def test_too_many_patterns_are_cut_and_no_key_is_lost(monkeypatch):
    monkeypatch.setattr(patterns, "MOST_PATTERNS", 100)
    letters = string.ascii_lowercase
    totals = tally_of([f"{a}x:{b}x:{c}x".encode() for a in letters for b in letters for c in letters])
    assert len(totals) <= 50
    assert OTHER in totals
    assert sum(totals.values()) == 26**3


def test_globs_match_as_the_server_matches_them(server):
    names = [b"a", b"b", b"!", b"^", b"ab", b"a*", b"a?", b"a[", b"a\\", b"a\nb", b"\xff", b"a-c"]
    server.client.mset(dict.fromkeys(names, 1))
    for glob in (b"*", b"a*", b"?", b"a\\*", b"a\\?", b"a\\[", b"a\\\\", b"[a-c]", b"[^a]", b"[!a]", b"a?b", b"\xff"):
        assert set(filter(compile_glob(glob).match, names)) == set(server.client.keys(glob)), glob


def test_stand_ins_change_no_key_s_pattern(monkeypatch):
    chance = random.Random(2)

    def word(length=7):
        return "".join(chance.choices(string.ascii_letters, k=length))

    kinds = [
        lambda: f"user:{word()}:profile".encode(),
        lambda: f"user:{chance.choice(['settings', 'admin.v2', 'Standins'])}:profile".encode(),
        lambda: f"mail:{word()}.{word(3)}@{word().lower()}.com:inbox".encode(),
        lambda: f"page:https://example.com/{word()}/{word()}-{word(3)}?q=77".encode(),
        lambda: f"sess_{word()}".encode(),
        lambda: f"tag:{chr(chance.randrange(0x4E00, 0x9000))}{chr(chance.randrange(0x4E00, 0x9000))}".encode(),
        lambda: b"blob:" + chance.randbytes(16),
        lambda: b"\xac\xed\x00\x05t\x00\x0acart:" + word().encode(),
    ]
    names = [chance.choice(kinds)() for _ in range(40_000)]

    def patterns_and_slow_keys():
        table, found = patterns.PatternTable(), []
        for start in range(0, len(names), 1000):
            rows = table.rows_of(names[start : start + 1000])
            table.add(rows, KEYS)
            found += map(list(table.rows).__getitem__, rows)
        return found, table._new_shapes

    quick, few = patterns_and_slow_keys()
    monkeypatch.setattr(patterns, "LESSON_STRIDE", 10**9)
    slow, many = patterns_and_slow_keys()
    assert quick == slow
    assert few < many * 0.7
