"""Ways to be rid of a key, and the case for leaving it alone."""

from keywatch import units
from keywatch.servers.measure import NO_TTL
from scans.analysis import cost
from scans.analysis.advice.facts import Advice, Facts, Step

DAY = 86400
USUAL_TTL = 7 * DAY
UNUSED_SECONDS = 30 * DAY


def do_nothing(facts: Facts) -> Advice | None:
    key = facts.key
    if facts.is_hot or facts.slow:
        return None
    expires_in = (key.ttl_ms or 0) / 1000
    harm, least_harmful = cost.harm_seconds(key.type, key.length, key.bytes), cost.SEVERITY_SECONDS[0]
    is_growing = (facts.growth_per_day or 0) > 0
    if 0 < expires_in <= DAY and harm < cost.SEVERITY_SECONDS[1] and _may_expire(facts) and not is_growing:
        text = f"When last seen it had {units.duration(expires_in)} to live, and its expiry will hold up nobody."
        return Advice("do_nothing", "Do nothing", f"{text} Look again if its TTL keeps being renewed.")
    in_a_year = 1 + 365 * max(facts.growth_per_day or 0, 0) / max(facts.length, 1)
    if harm * in_a_year >= least_harmful or cost.pattern_severity(facts.alike_bytes, None) >= cost.Severity.HIGH:
        return None
    growth = "A year's growth will not change that." if is_growing else "It is not growing."
    text = (
        f"A whole read blocks for only {units.duration(facts.read_seconds)}, and it has not been seen hot or in the "
        f"slow log. {'Whether it grows is not known yet.' if facts.growth_per_day is None else growth} "
        "If you accept it, it comes back when it doubles."
    )
    return Advice("do_nothing", "Do nothing", text)


def expire(facts: Facts) -> Advice | None:
    if facts.key.ttl_ms != NO_TTL:
        return None
    text = f"It never expires. If it is a cache, a TTL gives its {units.size(facts.key.bytes)} back."
    if _may_expire(facts):
        step = Step("expire", "Expire it in 7 days", "expire", {"ttl": USUAL_TTL})
        return Advice("expire", "Give it a TTL", f"{text} Set one where it is written too.", (step,))
    text += f" But its expiry could block for about {units.duration(facts.delete_seconds)}."
    if facts.frees_lazily is None:
        return Advice(
            "expire", "Give it a TTL", f"{text} The server checks will tell whether lazy freeing prevents that."
        )
    return Advice("expire", "Give it a TTL", f"{text} Lazy freeing is off here.", (_ENABLE_LAZYFREE,))


def ease_expiry(facts: Facts) -> Advice | None:
    if (facts.key.ttl_ms or 0) <= 0 or facts.frees_lazily is not False or _may_expire(facts):
        return None
    text = f"Lazy freeing is off, so its expiry will block every client for {units.duration(facts.delete_seconds)}."
    return Advice("enable_lazyfree", "Have it freed in the background", text, (_ENABLE_LAZYFREE,))


def delete(facts: Facts) -> Advice | None:
    if facts.is_hot:
        return None
    if is_unused(facts):
        idle = units.duration(facts.idle_seconds or 0)
        text = f"On the node that saved the snapshot, nothing had used it for {idle}. Other nodes may have served it."
    else:
        text = "It is in use: the slow log names it." if facts.slow else "Whether anything still uses it is unknown."
    text += (
        f" If nothing needs it, deleting it frees {units.size(facts.key.bytes)}. The request takes a backup, blocks "
        "nobody, and can be undone."
    )
    return Advice("delete", "Delete it", text, (Step("delete", "Delete it", "unlink", {}),))


def is_unused(facts: Facts) -> bool:
    return (facts.idle_seconds or 0) >= UNUSED_SECONDS and not (facts.slow or facts.is_hot)


def _may_expire(facts: Facts) -> bool:
    key = facts.key
    size = key.bytes // 100 if key.length is None else key.length
    return key.type == "string" or size <= cost.MOST_ELEMENTS_FREED_INLINE or bool(facts.frees_lazily)


_ENABLE_LAZYFREE = Step("enable_lazyfree", "Enable lazyfree first", "enable_lazyfree", {})
