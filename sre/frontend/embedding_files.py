"""The front end of a system that reads its embeddings from files."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from sre.errors import InputError
from sre.utils.options import Options


class EmbeddingFiles(Options):
    """Precomputed embeddings, which are looked up by recording id and need no audio."""

    source: Annotated[
        tuple[Path, ...],
        BeforeValidator(lambda value: [value] if type(value) is str else value or ()),
    ]

    def require_paths(self, system: str) -> tuple[Path, ...]:
        """Return `source`, or raise InputError if it is empty."""
        if not self.source:
            raise InputError(f"Set system.{system}.source to an .scp, .ark or .npz, or to a list.")
        return self.source
