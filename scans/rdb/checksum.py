"""The CRC-64 (Jones) that ends a file, sixteen bytes at a step. Compiled."""

from typing import Any

import numpy as np

from scans.rdb import native
from scans.rdb.machine import i64, u8

_REFLECTED_POLYNOMIAL = np.uint64(0x95AC9329AC4BC9B5)


def _tables() -> Any:
    """Row n has the effect of a byte that n more follow."""
    row, rows = np.arange(256, dtype=np.uint64), []
    for _ in range(16):
        for _ in range(8):
            row = (row >> 1) ^ (row & 1) * _REFLECTED_POLYNOMIAL
        rows.append(row)
    return np.array(rows).view(np.int64).ravel()


_TABLES = _tables()


def crc64(crc: int, data: bytes) -> int:
    """Signed, as compiled code has it."""
    return native.call(update, crc, np.frombuffer(data, np.uint8).ctypes.data, len(data))


def update(crc: int, start: int, size: int) -> int:
    end = start + (size & -16)
    for at in range(start, end, 16):
        first, second = crc ^ i64(at), i64(at + 8)
        crc = 0
        for place in range(8):
            crc ^= _TABLES[(7 - place) * 256 + (second >> 8 * place & 255)]
        for place in range(8):
            crc ^= _TABLES[(15 - place) * 256 + (first >> 8 * place & 255)]
    for at in range(end, start + size):
        crc = _TABLES[(crc ^ u8(at)) & 255] ^ crc >> 8 & 2**56 - 1
    return crc
