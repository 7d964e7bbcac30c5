"""Hide the variable parts of key names in what leaves Keywatch, for the instances that ask for it.

A computed pattern cannot tell what varies: `tenant:acme:order:*` may cover a million keys, and a rare key is its own
pattern. Nor does a sentence mark where a name starts. So nothing here looks for secrets. It keeps the words that are
known to be harmless, and hides the rest: a name keeps `KEY_WORDS`, and a sentence keeps Keywatch's own vocabulary.
"""

from scans.masking.data import Masker
from scans.masking.replies import Renderer, holds_no_names
from scans.masking.text import HIDDEN, name, sentence

__all__ = ["HIDDEN", "Masker", "Renderer", "holds_no_names", "name", "sentence"]
