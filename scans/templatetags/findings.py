from django import template

from scans.analysis.advice.words import ttl_in_words

register = template.Library()
register.filter("ttl", ttl_in_words)


@register.filter
def load_share(share: float) -> str:
    """Of a link or a processor, which may be a sliver or many times over."""
    if share >= 10:
        return f"{share:,.0f} times over"
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
