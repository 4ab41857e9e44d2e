"""Scores in the submission formats of NIST's evaluations."""

import re

import pandas as pd

from sre.errors import InputError, build_unknown_name_error, format_examples

LINE_FORMATS = {
    "sre06": "1conv4w n 1conv4w {sex} {model} {segment} {channel} {decision} {score:.6f}\n",
    "sre04": "1side n 1side {sex} {model} {name} {decision} {score:.6f}\n",
    "sre01": "{SEX} {model} 1 {name} {DECISION} {score:.6f}\n",
}
NIST_MODEL = re.compile(r"[mt]\d{4}")


def require_sexes(trials: pd.DataFrame) -> None:
    """Raise unless every trial's `sex` is "m" or "f"."""
    if len(models := trials.loc[~trials["sex"].isin(["m", "f"]), "model"].unique()):
        raise InputError(
            f"A NIST submission gives each model's sex, and it is unknown for "
            f"{format_examples(models)}. Add a spk2gender file to the corpus, or set "
            f"submission=null."
        )


def format_submission(trials: pd.DataFrame, style: str = "sre06") -> str:
    """Return one line for each row of `model`, `test`, `sex`, `score` and `decision` (bool).

    The condition is that year's core one: a conversation side to enrol, and one to test.
    """
    if style not in LINE_FORMATS:
        raise build_unknown_name_error("submission style", style, LINE_FORMATS)
    require_sexes(trials)
    lines = []
    columns = trials[["model", "test", "sex", "score", "decision"]]
    for model, test, sex, score, accepted in columns.itertuples(index=False):
        name = test.removeprefix("sre05-")
        side = re.fullmatch(r"(.+)[_:]([abAB])", name)
        decision = "t" if accepted else "f"
        lines.append(
            LINE_FORMATS[style].format(
                sex=sex,
                SEX=sex.upper(),
                model=model.upper() if NIST_MODEL.fullmatch(model) else model,
                name=name,
                segment=side[1] if side else name,
                channel=side[2].lower() if side else "a",
                decision=decision,
                DECISION=decision.upper(),
                score=score,
            )
        )
    return "".join(lines)
