"""kombu's filesystem transport, with messages that appear whole.

The stock one creates a message's file before it fills it, and a worker that reads it in between crashes.
"""

import uuid
from pathlib import Path
from time import time_ns
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out, f"{time_ns()}_{uuid.uuid4()}.{queue}.draft")
        draft.write_text(dumps(payload))
        draft.rename(draft.with_suffix(".msg"))


class Transport(filesystem.Transport):
    Channel = Channel
