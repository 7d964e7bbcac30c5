"""CSV that opens correctly in a spreadsheet, and runs nothing there."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from django.http import StreamingHttpResponse

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
