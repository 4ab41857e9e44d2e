"""The recordings table and the summary lines that both NIST corpora use."""

import pandas as pd

COLUMNS = ["recording", "path", "channel", "speaker", "sex"]
TRAINING_FLAGS = ["ubm", "subspace", "cohort"]


def join_recordings(*parts: pd.DataFrame) -> pd.DataFrame:
    """Concatenate `parts`. A training flag that a part lacks is false."""
    flagged = [
        part[COLUMNS].assign(**{flag: part.get(flag, False) for flag in TRAINING_FLAGS})
        for part in parts
    ]
    return pd.concat(flagged).sort_values("recording", ignore_index=True)


def describe_sides(name: str, sides: pd.DataFrame, paper_counts: str) -> str:
    return f"{name}: {len(sides):,} sides of {sides['speaker'].nunique():,} speakers "
    f"(paper: {paper_counts})"


def describe_trials(name: str, trials: pd.DataFrame, paper_counts: str) -> str:
    return (
        f"{name}: {len(trials):,} trials, {trials['target'].sum():,} targets, "
        f"{trials['model'].nunique():,} models, {trials['test'].nunique():,} tests "
        f"(paper: {paper_counts})"
    )
