"""Find a site's pages by following its links, as a visitor would."""

import html
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import parse_qsl, urljoin, urlsplit

_LINK = re.compile(r'<a [^>]*?href="([^"#]+)')
# Their values choose another query, where other parameters only choose other rows.
_MODES = ("o", "sort", "show", "state", "view")


def path_shape(url: str) -> str:
    return re.sub(r"/\d+(?=/|$)", "/N", urlsplit(url).path)


def shape(url: str) -> str:
    """The same for every link to one kind of page."""
    asked = sorted(f"{name}={value}" if name in _MODES else name for name, value in parse_qsl(urlsplit(url).query))
    return f"{path_shape(url)}?{'&'.join(asked)}".rstrip("?")


def crawl(
    fetch: Callable[[str], str], starts: Iterable[str], kind: Callable[[str], str] = shape, each: int = 1
) -> Iterator[str]:
    """Up to `each` addresses of every kind. `fetch` gives a page's HTML, or "" for anything else."""
    waiting, seen, counts = deque(starts), set(), Counter()
    while waiting:
        url = waiting.popleft()
        if url in seen or counts[kind(url)] >= each:
            continue
        seen.add(url)
        counts[kind(url)] += 1
        if page := fetch(url):
            yield url
        links = (urljoin(url, html.unescape(link)) for link in _LINK.findall(page))
        waiting.extend(link for link in links if link.startswith("/admin/") and _is_plain(link, url))


def _is_plain(link: str, source: str) -> bool:
    """Filters combine without end, so a list is followed one step from where it starts."""
    return urlsplit(link).path != urlsplit(source).path or not urlsplit(source).query
