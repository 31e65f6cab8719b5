"""The short hash that names recipes, checkpoints, leases and incidents."""

import hashlib
import json
from typing import Any


def short_hash(value: Any) -> str:
    """Give 16 hex digits for any JSON value. Stored names are made of them, so the method never changes."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
