"""A hot key in words, the same on a page and in a terminal."""

from keywatch import units
from scans.hot.merging import HotKey
from scans.hot.sightings import SOURCES


def source_of(key: HotKey, figure: str) -> str:
    source = key.sources.get(figure, "")
    return SOURCES.get(source.rstrip("~"), "") + " and the key's size" * source.endswith("~")


def figures(key: HotKey) -> dict[str, tuple[str, str]]:
    """Each figure that is known, and its source. A "~" marks one that was worked out, not measured."""
    texts = {
        "ops_per_second": key.ops_per_second is not None and f"{key.ops_per_second:,.0f}",
        "bytes_per_second": key.bytes_per_second is not None and f"{units.size(key.bytes_per_second)}/s",
        "share": key.share is not None and f"{key.share:.0%} of {key.share_of}",
        "lfu_counter": key.lfu_counter is not None and str(key.lfu_counter),
        "commands": key.commands and f"{(key.reads_per_second or 0) / (sum(key.commands.values()) or 1):.0%} reads",
    }
    return {
        name: ("~" * key.sources[name].endswith("~") + text, source_of(key, name))
        for name, text in texts.items()
        if isinstance(text, str)
    }


def explain(key: HotKey) -> list[str]:
    if key.ops_per_second is None and key.share is None:
        return [
            f"Its LFU counter is {key.lfu_counter}, of at most 255. That ranks it among the most used keys. It gives "
            "no rate, and stays high for hours after a key has cooled."
        ]
    sentences = []
    if key.big and key.ops_per_second and key.bytes_per_second:
        sentences.append(
            f"It is big and hot: {units.size(key.bytes or 0)} used {key.ops_per_second:,.0f} times a second makes "
            f"{units.size(key.bytes_per_second)}/s."
        )
    if key.share is not None:
        sentences.append(f"It takes {key.share:.0%} of the {key.share_of} of {key.node}.")
    sentences.append("A key lives on one node, so adding nodes takes none of this load away.")
    if key.missing:
        sentences.append("It does not exist. Every read misses, and may go on to the database behind this cache.")
    if key.absorbed_per_second:
        sentences.append(f"Applications keep another {key.absorbed_per_second:,.0f} reads a second from reaching it.")
    return sentences
