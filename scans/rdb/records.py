"""The walk over a file's records, which fills a batch of keys. Compiled."""

from typing import Any

from scans.rdb import layout
from scans.rdb.cursor import byte, length, number, skip, skip_numbers, skip_string, string, take
from scans.rdb.layout import ABSENT
from scans.rdb.machine import Corrupt, compiled, copy, i64, inlined, put8, row_after, u32
from scans.rdb.values import read_value, skip_module_items

# Why the walk returned. After FIELD, the first two rows name a field of the header and its value.
FULL, DATABASE, FIELD, END = range(4)
_META, _SLOT, _FUNCTIONS, _OLD_FUNCTION, _MODULE_DATA, _IDLE, _FREQUENCY = range(243, 250)
_AUXILIARY, _RESIZE, _EXPIRY_MS, _EXPIRY_SECONDS, _SELECT, _END = range(250, 256)


def walk(file: Any, keys: Any, room: int) -> int:
    """`keys` is the batch's first row. They are of the database that `file.db` named before the call."""
    file.count, file.names_end = 0, file.names
    expires = idle = frequency = ABSENT
    while True:
        code = byte(file)
        if code < _META:
            key = row_after(keys, file.count)
            key.expires, key.idle, key.frequency = expires, idle, frequency
            expires = idle = frequency = ABSENT
            _read_name(file, key)
            read_value(file, key, code)
            file.keys_seen += 1
            # Old servers could save an empty collection, which no server loads.
            file.count += key.length != 0 or key.kind in (layout.STRING, layout.STREAM)
            if file.count == room or file.names_end - file.names > layout.BATCH_NAME_BYTES:
                return FULL
        elif code == _EXPIRY_MS:
            expires = max(i64(take(file, 8)), 0)
        elif code == _EXPIRY_SECONDS:
            expires = u32(take(file, 4)) * 1000
        elif code == _IDLE:
            idle, file.has_marks = length(file), 1
        elif code == _FREQUENCY:
            frequency, file.has_marks = byte(file), 1
        elif code == _SELECT:
            file.db = length(file)
            if file.db >= 2**31:
                raise Corrupt("a database number is impossibly large")
            return DATABASE
        elif code == _AUXILIARY and not file.keys_seen:
            _read_name(file, keys)
            file.names_end = file.names + min(keys.name_length, 256)
            _read_name(file, row_after(keys, 1))
            return FIELD
        elif code == _END:
            return END
        else:
            _skip_record(file, code)


@inlined
def _read_name(file: Any, key: Any) -> None:
    size, to = string(file, layout.MOST_NAME_BYTES), file.names_end
    if file.text:
        copy(to, file.text, size)
    elif file.is_number:
        rest = abs(file.number)
        for place in range(size - 1, -1, -1):
            put8(to + place, ord("0") + rest % 10)
            rest //= 10
        if file.number < 0:
            put8(to, ord("-"))
    else:
        raise Corrupt("a name is over the limit of 16 MiB")
    key.name, key.name_length, file.names_end = to, size, to + size


@compiled
def _skip_record(file: Any, code: int) -> None:
    if code == _AUXILIARY:
        skip_string(file)
        skip_string(file)
    elif code in (_RESIZE, _SLOT):
        skip_numbers(file, 2 if code == _RESIZE else 3)
    elif code == _FUNCTIONS:
        skip_string(file)
    elif code == _MODULE_DATA:
        skip_numbers(file, 3)
        skip_module_items(file)
    elif code == _META and file.is_valkey:
        # There this number is a slot import: a job's name, and ranges of slots.
        skip_string(file)
        skip_numbers(file, 2 * length(file))
    elif code == _META:
        for _ in range(length(file)):
            skip(file, 4)
            skip_module_items(file)
    else:
        # A function as the release candidates of 7.0 wrote it: name, engine, perhaps a description, and code.
        skip_string(file)
        skip_string(file)
        if number(file):
            skip_string(file)
        skip_string(file)
