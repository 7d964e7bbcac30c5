"""Plotly figures as plain data. `{% chart figure %}` draws one, in the page's theme.

A point whose `customdata` is a path on this site opens it when clicked. Colours may be named as CSS
variables, like "var(--critical)".
"""

import html
from typing import Any

Figure = dict[str, Any]


def text(untrusted: str) -> str:
    """Plotly reads tags and entities in labels, so users' text goes through here."""
    return html.escape(untrusted, quote=False)


def figure(*traces: dict[str, Any], height: int = 260, **layout: Any) -> Figure:
    return {"data": traces, "layout": {"height": height, **layout}}


def byte_scale(largest: float) -> tuple[int, str]:
    """The divisor and unit for an axis of sizes. Plotly's own prefixes are decimal."""
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if largest >= 1024**power:
            return 1024**power, unit
    return 1, "B"
