"""How alerts leave, and what is masked in them."""

import environ

env = environ.Env()

KEYWATCH_API_RENDERER = "scans.masking.Renderer"
KEYWATCH_MASK_KEEPS = frozenset(word.strip().lower() for word in env.list("KEYWATCH_MASK_KEEPS", default=[]))
