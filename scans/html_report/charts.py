"""Charts as inline SVG, which prints, and shows where scripts are off."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple
from xml.etree.ElementTree import Element

from scans.html_report.markup import cut, tag

MOST_TILES, COLOURS = 60, 8
# The treemap is laid out in these units, and drawn in percent so that its text keeps its size.
_WIDTH, _HEIGHT = 1000, 340


class Amount(NamedTuple):
    label: str
    value: float
    in_words: str
    tone: str = "brand"


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


def bars(amounts: Sequence[Amount]) -> Element | None:
    if not (largest := max((each.value for each in amounts), default=0)):
        return None
    rows = []
    for each in amounts:
        bar = tag("rect", width=f"{100 * each.value / largest:.2f}%", height="100%", rx=3, class_=each.tone)
        cells = tag("td", tag("svg", bar, aria_hidden="true")), tag("td", each.in_words, class_="number")
        rows.append(tag("tr", tag("th", cut(each.label, 60), scope="row"), *cells))
    return tag("table", *rows, class_="bars")


def treemap(amounts: Sequence[Amount], description: str) -> Element | None:
    """Give the largest first."""
    if not (amounts := [each for each in amounts if each.value > 0]):
        return None
    boxes = _divide([each.value for each in amounts], Box(0, 0, _WIDTH, _HEIGHT))
    tiles = [_tile(each, box, place) for place, (each, box) in enumerate(zip(amounts, boxes, strict=True))]
    return tag("svg", *tiles, class_="treemap", role="img", aria_label=description)


def _tile(amount: Amount, box: Box, place: int) -> Element:
    """An inner <svg> clips its text."""
    parts = [tag("title", f"{cut(amount.label)}: {amount.in_words}")]
    parts.append(tag("rect", width="100%", height="100%", class_=f"series-{place % COLOURS}"))
    if box.width > 60 and box.height > 42:
        parts += [tag("text", cut(amount.label, 80), x=8, y=20), tag("text", amount.in_words, x=8, y=36)]
    scales = (_WIDTH, _HEIGHT, _WIDTH, _HEIGHT)
    edges = {name: f"{100 * value / scale:.3f}%" for name, value, scale in zip(Box._fields, box, scales, strict=True)}
    return tag("svg", *parts, **edges)


def _divide(values: Sequence[float], box: Box) -> Iterator[Box]:
    """Cut the longer side where the values halve, which keeps tiles near to square."""
    if len(values) == 1:
        yield box
        return
    sums = list(accumulate(values))
    middle = min(range(1, len(values)), key=lambda at: abs(sums[at - 1] - sums[-1] / 2))
    share, (x, y, width, height) = sums[middle - 1] / sums[-1], box
    if width >= height:
        halves = Box(x, y, width * share, height), Box(x + width * share, y, width * (1 - share), height)
    else:
        halves = Box(x, y, width, height * share), Box(x, y + height * share, width, height * (1 - share))
    yield from _divide(values[:middle], halves[0])
    yield from _divide(values[middle:], halves[1])
