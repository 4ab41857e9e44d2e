"""Seeded sampling that is independent of row order."""

import json

import pandas as pd

from sre.utils.hashing import hash_bytes


def shuffle_by_hash(frame: pd.DataFrame, by: str, seed: int | None = None) -> pd.DataFrame:
    """Return `frame` sorted by a hash of column `by`. Adding rows preserves the relative order."""

    def hash_name(name: str) -> str:
        # Changing either format would change every cohort and split.
        text = f"[{json.dumps(name)}]" if seed is None else f"{seed} {name}"
        return hash_bytes(text.encode(errors="replace"))

    return frame.sort_values(by, key=lambda names: names.map(hash_name), kind="stable")


def interleave_groups(frame: pd.DataFrame, group: str | list[str]) -> pd.DataFrame:
    """Return the first row of every group, then the second row of every group, and so on."""
    return frame.iloc[frame.groupby(group).cumcount().to_numpy().argsort(kind="stable")]
