"""Lengths and strings, read through a window that Python refills. Compiled."""

from typing import Any

from scans.rdb.machine import (
    Corrupt,
    call_back,
    compiled,
    copy,
    digit_count,
    i8,
    i16,
    i32,
    i64,
    inlined,
    put8,
    put64,
    u8,
)
from scans.rdb.machine import swap_bytes as swap

# No count or length in a real file comes near, and sums of these cannot overflow.
LARGEST_COUNT = 2**40
# Three bytes of LZF stand for 264 at most.
_LZF_RATIO = 88
_INT8, _INT16, _INT32, _LZF = range(0xC0, 0xC4)


@inlined
def need(file: Any, count: int) -> None:
    """Makes `count` bytes readable at `file.at`. Addresses into the window are void afterwards."""
    if file.end - file.at < count and call_back(file.refill, count):
        raise Corrupt("it ends too soon, so it was cut short or is still being written")


@inlined
def take(file: Any, count: int) -> int:
    """The address of the next `count` bytes."""
    need(file, count)
    address: int = file.at
    file.at = address + count
    return address


@inlined
def byte(file: Any) -> int:
    return u8(take(file, 1))


@inlined
def skip(file: Any, count: int) -> None:
    if count > file.end - file.at:
        count = _skip_windows(file, count)
    file.at += count


@compiled
def _skip_windows(file: Any, count: int) -> int:
    if count > file.file_bytes - (file.at - file.origin):
        raise Corrupt("a length runs past the end, so the file was cut short or is damaged")
    while count > file.end - file.at:
        count -= file.end - file.at
        file.at = file.end
        need(file, 1)
    return count


@compiled
def _number_from(file: Any, first: int) -> int:
    if first < 0x40:
        return first
    if first < 0x80:
        return (first & 0x3F) << 8 | byte(file)
    if first == 0x80:
        return swap(i32(take(file, 4))) >> 32 & 0xFFFFFFFF
    if first == 0x81:
        return swap(i64(take(file, 8)))
    raise Corrupt("a length is in an unknown encoding")


@compiled
def number(file: Any) -> int:
    """Any 64 bits, such as half of a stream ID."""
    return _number_from(file, byte(file))


@compiled
def skip_numbers(file: Any, count: int) -> None:
    for _ in range(count):
        number(file)


@compiled
def _plausible(value: int) -> int:
    if not 0 <= value <= LARGEST_COUNT:
        raise Corrupt("a length is impossibly large")
    return value


@compiled
def length(file: Any) -> int:
    return _plausible(number(file))


@inlined
def skip_string(file: Any) -> int:
    """Its length. Nothing is decompressed."""
    at = file.at
    if file.end - at > 0x40 and u8(at) < 0x40:
        file.at = at + 1 + u8(at)
        return u8(at)
    return _skip_long_string(file)


@compiled
def _skip_long_string(file: Any) -> int:
    return string(file, 0)


@inlined
def string(file: Any, most: int) -> int:
    """Its length. If that is at most `most`, and it is no number, then `file.text` is its address."""
    first = byte(file)
    file.text = file.is_number = 0
    if _INT8 <= first <= _INT32:
        address = take(file, 1 << first - _INT8)
        file.is_number = 1
        file.number = i8(address) if first == _INT8 else i16(address) if first == _INT16 else i32(address)
        return digit_count(file.number)
    if first == _LZF:
        return _compressed(file, most)
    size = first if first < 0x40 else _plausible(_number_from(file, first))
    if size <= most:
        file.text = take(file, size)
    else:
        skip(file, size)
    return size


@compiled
def _compressed(file: Any, most: int) -> int:
    stored = length(file)
    size = length(file)
    if size > stored * _LZF_RATIO or stored > size + size // 32 + 8:
        raise Corrupt("a compressed string claims a length that it cannot have")
    if size > most:
        skip(file, stored)
    else:
        source = take(file, stored)
        if not _inflate(source, source + stored, file.scratch, file.scratch + size):
            raise Corrupt("a compressed string is damaged")
        file.text = file.scratch
    return size


@compiled
def _inflate(at: int, end: int, start: int, full: int) -> bool:
    """LZF: runs of literal bytes, and references back into the output."""
    to = start
    while at < end:
        control = u8(at)
        if control < 32:
            count = control + 1
            if at + 1 + count > end or to + count > full:
                return False
            copy(to, at + 1, count)
            at += 1 + count
        else:
            count = (control >> 5) + 2
            if count == 9:
                at += 1
                count += u8(at)
            source = to - ((control & 31) << 8 | u8(at + 1)) - 1
            at += 2
            if at > end or source < start or to + count > full:
                return False
            if to - source >= 8:
                copy(to, source, count)
            elif to - source == 1 and count <= 8:
                put64(to, u8(source) * 0x0101010101010101)
            else:
                for place in range(count):
                    put8(to + place, u8(source + place))
        to += count
    return to == full
