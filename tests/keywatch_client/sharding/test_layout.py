import random
import shutil
import subprocess
import zlib
from base64 import b64decode, b64encode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keywatch.servers.slots import slot_of
from keywatch_client import shard_key
from keywatch_client.sharding.layout import Layout, java_hash, stem
from remediation.resharding.snippets import java_function
from remediation.steps.reshard.chunks import indexes_of

TEXTS = ["", "polygenelubricants", "GydZG_", "Aa", "BB", "naïve", "商品:17", "😀", "a😀b𝄞", "\0", "\ufeff", "x" * 5000]
NOT_UTF8 = [b"\xff", b"caf\xe9", b"\xed\xa0\x80", b"\xf0\x9f\x98"]
LAYOUTS = [
    Layout(b"product:views", 64),
    Layout(b"product:views", 7),
    Layout('a "quoted" \\u0022 ключ\n'.encode(), 100, "crc32", b"{{shard}}{key}"),
]
PROGRAM = """
import java.nio.charset.StandardCharsets;
import java.util.Base64;

public class Routing {
  CLASSES
  public static void main(String[] arguments) {
    var lines = new java.util.Scanner(System.in);
    while (lines.hasNextLine()) {
      String[] parts = lines.nextLine().split(" ", -1);
      var field = new String(Base64.getDecoder().decode(parts[1]), java.nio.charset.Charset.forName(parts[0]));
      System.out.print(field.hashCode());
      for (String name : new String[] {L0.shardKey(field), L1.shardKey(field), L2.shardKey(field)})
        System.out.print(" " + Base64.getEncoder().encodeToString(name.getBytes(StandardCharsets.UTF_8)));
      System.out.println();
    }
  }
}
"""


@pytest.mark.skipif(not shutil.which("javac"), reason="java and javac are not installed")
def test_a_real_jvm_routes_alike_with_the_code_that_the_plan_shows(tmp_path):
    chance = random.Random(1)
    planes = [(32, 127), (128, 0xD800), (0xE000, 0x110000)]
    texts = ["".join(chr(chance.randrange(*chance.choice(planes))) for _ in range(n % 20)) for n in range(2000)]
    fields = [("UTF-8", text.encode()) for text in TEXTS + texts] + [("ISO-8859-1", raw) for raw in NOT_UTF8]
    classes = "\n".join(f"static class L{n} {{\n{java_function(layout)}\n}}" for n, layout in enumerate(LAYOUTS))
    (tmp_path / "Routing.java").write_text(PROGRAM.replace("CLASSES", classes))
    lines = "".join(f"{charset} {b64encode(field).decode()}\n" for charset, field in fields)
    output = subprocess.check_output(["java", "Routing.java"], cwd=tmp_path, input=lines, text=True)

    for (charset, field), line in zip(fields, output.splitlines(), strict=True):
        code, *names = line.split()
        assert java_hash(field) == int(code)
        for layout, name in list(zip(LAYOUTS, names, strict=True))[: 3 if charset == "UTF-8" else 2]:
            assert shard_key(layout.key, field, layout.shards, layout.routing, layout.template) == b64decode(name)


def test_the_smallest_int_has_a_shard():
    assert java_hash(b"polygenelubricants") == -(2**31)
    assert [shard_key("k", "polygenelubricants", shards) for shards in (64, 7, 1)] == ["k:0", "k:5", "k"]


def test_fields_are_encoded_as_redis_py_encodes_them():
    assert shard_key("k", 17, 64) == shard_key("k", "17", 64) == shard_key(b"k", b"17", 64).decode()
    assert shard_key("k", "f", 10, "crc32") == f"k:{zlib.crc32(b'f') % 10}"
    assert shard_key("a{shard}", "", 4) == "a{shard}:0"


@pytest.mark.parametrize("arguments", [(0,), (4, "md5"), (4, "java", "{key}")])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match="at least one shard"):
        shard_key("k", "f", *arguments)


@given(
    st.lists(st.binary() | st.text().map(str.encode) | st.from_regex(rb"[ -~]*", fullmatch=True), max_size=20),
    st.integers(1, 4096),
    st.sampled_from(["java", "crc32"]),
)
@example([text.encode() for text in TEXTS] + NOT_UTF8, 7, "java")
def test_the_worker_routes_in_bulk_as_the_library_does(fields, shards, routing):
    layout = Layout(b"k", shards, routing)
    assert indexes_of(layout, fields).tolist() == [layout.index(field) for field in fields]


@given(st.lists(st.text("ab{}", max_size=6).map(str.encode), unique=True, max_size=4))
def test_each_key_has_control_keys_of_its_own_in_its_slot(names):
    assert [slot_of(stem(name) + b"record") for name in names] == [slot_of(name) for name in names]
    assert len({stem(name) for name in names}) == len(names)


def test_a_stored_layout_has_a_version():
    assert Layout.load(Layout(b"\xff\0", 3).dump()) == Layout(b"\xff\0", 3)
    with pytest.raises(ValueError, match="newer Keywatch"):
        Layout.load("[2]")
