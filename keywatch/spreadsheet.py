"""CSV that opens correctly in a spreadsheet, and runs nothing there."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice

from django.http import StreamingHttpResponse

# Where Excel's list separator is a semicolon, a cell can also start after one, whatever the quotes say.
_FORMULA_START = re.compile(r'(?:\A|(?<=[;\t\r\n]))(?=[ "]*[-=+@\uff0b\uff0d\uff1d\uff20])|\A(?=[\t\r])')
_SUSPECT = re.compile(r'\A[-=+@ "\uff0b\uff0d\uff1d\uff20]|[;\t\r\n]')
# Excel starts a new cell with what one cannot hold. The rest of Base64 cannot call anything, so that stays whole.
LONGEST_CELL = 32_000
_BASE64 = re.compile(r"'?[A-Za-z0-9+/]*={0,2}")


def csv_response(filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> StreamingHttpResponse:
    return StreamingHttpResponse(
        _lines(chain([header], rows)),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{filename}"'},
    )


def _lines(rows: Iterator[Sequence[object]]) -> Iterator[str]:
    # Without this mark Excel reads the file in the machine's legacy code page.
    yield "\ufeff"
    while chunk := list(islice(rows, 1000)):
        text = io.StringIO()
        csv.writer(text).writerows([_as_text(cell) for cell in row] for row in chunk)
        yield text.getvalue()


def _as_text(cell: object) -> object:
    if isinstance(cell, str):
        text = _FORMULA_START.sub("'", cell) if _SUSPECT.search(cell) else cell
        return text if len(text) <= LONGEST_CELL or _BASE64.fullmatch(text) else f"{text[:LONGEST_CELL]}…"
    # Excel takes a time with an offset for text.
    return cell.astimezone(UTC).isoformat(" ", "seconds")[:19] if isinstance(cell, datetime) else cell
