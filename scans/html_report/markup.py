"""The report is built as a tree, so that no text can ever be taken for markup."""

from xml.etree.ElementTree import Element


def tag(name: str, /, *content: Element | str | None, **attributes: object) -> Element:
    """Text goes before any child. `class_` is class, and `aria_label` is aria-label."""
    element = Element(name, {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()})
    element.text = "".join(each for each in content if isinstance(each, str))
    element.extend(each for each in content if isinstance(each, Element))
    return element


def card(title: str, *content: Element | None) -> Element | None:
    """None if there is nothing to show."""
    return tag("section", tag("h2", title), *content) if any(each is not None for each in content) else None


def cut(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
