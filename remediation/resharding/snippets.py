"""The code that an application needs for a layout. Names are written as escaped literals, so they stay text."""

import json

from keywatch_client.sharding.layout import TEMPLATE, Layout
from remediation.steps.reshard.control import Move

_CLASSES = {"hash": "ShardedHash", "set": "ShardedSet", "zset": "ShardedSortedSet"}
# One write, as the method of redis-py and its arguments after the key, and as Spring Data Redis has it.
_PYTHON = {"hash": ("hincrby", "field, 1"), "set": ("sadd", "field"), "zset": ("zincrby", "1, field")}
_SPRING = {
    "hash": "opsForHash().increment({}, field, 1)",
    "set": "opsForSet().add({}, field)",
    "zset": "opsForZSet().incrementScore({}, field, 1)",
}
_JAVA_INDEX = {
    "java": "    int shard = Math.floorMod(field.hashCode(), {});",
    "crc32": """\
    var crc = new java.util.zip.CRC32();
    crc.update(field.getBytes(java.nio.charset.StandardCharsets.UTF_8));
    long shard = crc.getValue() % {};""",
}


def for_library(move: Move) -> dict[str, str]:
    name, (method, arguments) = _CLASSES[move.kind], _PYTHON[move.kind]
    lines = [f"from keywatch_client import {name}", "", f"data = {name}(redis, {_python(move.target.key)})"]
    return {"Python": "\n".join([*lines, f"data.{method}({arguments})"])}


def for_own_routing(move: Move) -> dict[str, str]:
    layout, (method, arguments) = move.target, _PYTHON[move.kind]
    options = [f"routing={layout.routing!r}"] * (layout.routing != "java")
    options += [f"template={_python(layout.template)}"] * (layout.template != TEMPLATE.encode())
    key = _python(layout.key) if _is_text(layout.template) else repr(layout.key)
    name = f"shard_key({', '.join([key, 'field', str(layout.shards), *options])})"
    spring = _SPRING[move.kind].format("shardKey(field)")
    return {
        "Java with Spring": f"{java_function(layout)}\n\nstringRedisTemplate.{spring};",
        "Python": f"from keywatch_client import shard_key\n\nredis.{method}({name}, {arguments})",
    }


def java_function(layout: Layout) -> str:
    if layout.shards == 1:
        return f"static String shardKey(String field) {{\n    return {_java(layout.key)};\n}}"
    before, after = layout.affixes
    name = " + ".join([_java(before), "shard", *[_java(after)] * bool(after)])
    index = _JAVA_INDEX[layout.routing].format(layout.shards)
    caveat = "" if _is_text(before + after) else "// The name is not UTF-8: serialise keys as ISO-8859-1.\n"
    return f"{caveat}static String shardKey(String field) {{\n{index}\n    return {name};\n}}"


def _python(name: bytes) -> str:
    return repr(name.decode() if _is_text(name) else name)


def _java(name: bytes) -> str:
    """Java reads JSON's escapes, and JSON never writes a line break or a quote as a \\u escape."""
    return json.dumps(name.decode("utf-8" if _is_text(name) else "latin-1"))


def _is_text(name: bytes) -> bool:
    return name.decode(errors="ignore").encode() == name
