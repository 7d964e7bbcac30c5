"""The CRC-64 (Jones) that ends a file, sixteen bytes at a step. Compiled."""

from typing import Any

import numpy as np

from scans.rdb.machine import entry_point, i64

_REFLECTED_POLYNOMIAL = np.uint64(0x95AC9329AC4BC9B5)
_STATE = np.dtype([("crc", "i8"), ("tables", "i8")])


def _tables() -> Any:
    """Row n has the effect of a byte that n more follow."""
    row, rows = np.arange(256, dtype=np.uint64), []
    for _ in range(16):
        for _ in range(8):
            row = (row >> 1) ^ (row & 1) * _REFLECTED_POLYNOMIAL
        rows.append(row)
    return np.array(rows)


_TABLES = _tables()


def crc64(crc: int, data: bytes) -> int:
    """Signed, as compiled code has it."""
    return _update(np.array([(crc, _TABLES.ctypes.data)], _STATE), np.frombuffer(data, np.uint8))


@entry_point
def _update(state: Any, data: Any) -> int:
    crc: int = state[0].crc
    tables, start, whole = state[0].tables, np.int64(data.ctypes.data), len(data) & -16
    for at in range(0, whole, 16):
        first, second = crc ^ i64(start + at), i64(start + at + 8)  # type: ignore[arg-type]
        crc = 0
        for place in range(8):
            crc ^= i64(tables + (7 - place) * 2048 + (second >> 8 * place & 255) * 8)
        for place in range(8):
            crc ^= i64(tables + (15 - place) * 2048 + (first >> 8 * place & 255) * 8)
    for at in range(whole, len(data)):
        crc = i64(tables + ((crc ^ data[at]) & 255) * 8) ^ crc >> 8 & 2**56 - 1
    return crc
