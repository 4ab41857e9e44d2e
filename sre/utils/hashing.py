"""Short hashes of contents and of settings."""

import hashlib
import json

from pydantic import BaseModel


def hash_bytes(contents: bytes | memoryview) -> str:
    return hashlib.sha256(contents).hexdigest()[:20]


def hash_values(*parts: object) -> str:
    """Return a 20-digit hash of pydantic models and JSON-serialisable values."""
    return hash_bytes(json.dumps(parts, sort_keys=True, default=_to_json_value).encode())


def _to_json_value(part: BaseModel) -> object:
    return part.model_dump(mode="json")
