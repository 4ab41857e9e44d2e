"""The spellings of column headings and values in lists. All are compared in lower case."""

import re
from typing import Literal

from sre.io.paths import strip_audio_extension

Channel = Literal["A", "B", "a", "b"] | None

TARGET_WORDS = "target tgt tar true t yes y same genuine client 1 +1"
NONTARGET_WORDS = (
    "nontarget nontgt nontar non imp impostor imposter false f no n different diff 0 -0 -1"
)
LABELS = dict.fromkeys(TARGET_WORDS.split(), True) | dict.fromkeys(NONTARGET_WORDS.split(), False)
EXCLUDED_LABELS = ("bad", "spoof")  # neither target nor non-target
SEXES = {"m": "m", "male": "m", "f": "f", "female": "f"}
CHANNELS = {"a": 0, "b": 1}
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I)
MISSING_VALUES = ("", "na", "n/a", "#n/a", "none", "null", "-nan(ind)")

HEADINGS = {
    "model": "model enrol enroll enrolment enrollment reference file1 utt1 wav1 path1 "
    "filea utta wava patha bioreftemplate biorefreference",
    "test": "test segment probe file2 utt2 wav2 path2 fileb uttb wavb pathb "
    "probetemplate probereference probekey",
    "score": "score scores llr similarity",
    "label": "label labels target targettype istarget key truth groundtruth ytrue truelabel",
    "claimed": "claimed biorefsubject",
    "real": "real probesubject",
    "attack": "probeattacktype",
    "channel": "channel side",
    "sex": "sex gender",
    "speaker": "speaker spk pin apin bpin voxceleb1 voxceleb2",
    "utterance": "utterance utt",
    "recording": "recording reco rec call",
    "path": "path file filename wav audio",
    "start": "start begin",
    "end": "end stop",
    "id": "id ids",
}
_ROLES = {word: role for role, words in HEADINGS.items() for word in words.split()}

# These identify a column once a header row is detected. They resemble ids too much to detect it.
HEADING_HINTS = {
    "score": re.compile(r"(cos|cosine|plda)?(score|sim|similarity|dist|distance)?(?<=.)"),
    "label": re.compile(r"(gt|gold|actual)(label)?|(is)?(same|genuine)(speaker|spk)?|relation"),
}
# One word of a heading that suggests a role, as in `raw_score` or `is_tgt`.
ROLE_WORDS = {
    "score": re.compile(r"(score|llr|logit|cos|cosine|plda|sim|similarity|dist|distance)s?"),
    "label": re.compile(r"(label|target|tgt|truth|true|gt|gold|actual|genuine|same|class|y)s?"),
}
DECISION_WORD = re.compile(r"(pred|deci[ds]|accept|reject|hypoth|correct|guess|estim)\w*|hyp|hat")
# One word of a heading that names a property of a speaker, a recording or a row.
METADATA_WORD = re.compile(
    r"(sex|gender|male|female|age|year|height|lang|language|accent|dialect|native|nationality"
    r"|country|cond|condition|channel|side|mic|microphone|phone|device|source|room|noise|noisy|snr"
    r"|codec|rate|sr|quality|session|sess|text|phrase|set|subset|split|fold|date|note|comment"
    r"|index|idx|unnamed|threshold)s?"
)
TIME_WORD = re.compile(r"(duration|dur|length|second|start|end|stop)s?")


def split_heading(heading: str) -> list[str]:
    """Return the lower-case words and numbers: "testStart_2" gives test, start and 2."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", heading)]


def has_word(heading: str, *patterns: re.Pattern[str]) -> bool:
    """Return whether any word of `heading` matches one of the `patterns`."""
    return any(pattern.fullmatch(word) for word in split_heading(heading) for pattern in patterns)


def is_role_excluded(heading: str, role: str) -> bool:
    """Return whether `heading` names another quantity, as "prediction" does for "label"."""
    if role == "label":
        return has_word(heading, DECISION_WORD, METADATA_WORD)
    is_score = has_word(heading, ROLE_WORDS["score"]) and not has_word(heading, TIME_WORD)
    return role == "score" and not is_score and has_word(heading, TIME_WORD, METADATA_WORD)


def infer_role(heading: str) -> str:
    """Return the role of a column ("Enrol ID" gives "model"), or "" if `heading` is unknown."""
    if strip_audio_extension(heading) != heading:  # file1.wav is a file name
        return ""
    word = re.sub(r"[\W_]", "", heading.lower())
    stem = re.sub(r"(id|name|file|path|wav|utt|utterance|segment|time)$", "", word)
    return _ROLES.get(word) or _ROLES.get(stem, "")


def parse_label(word: str) -> bool | None:
    """Return True for a target label, such as "Target" or "1.00e+00"; None for a non-label."""
    return LABELS.get(normalise_label(word))


def normalise_label(word: str) -> str:
    """Return `word` in lower case, with "2.00" as "2" and "non-target" as "nontarget"."""
    return re.sub(r"(?<=\d)[.,]0*(e[-+]?0+)?$|(?<=non)[-_ ]", "", word.lower())


def to_channel_index(channel: Channel) -> int | None:
    """Return 0 for channel A, 1 for B, and None for None."""
    return CHANNELS[channel.lower()] if channel else None
