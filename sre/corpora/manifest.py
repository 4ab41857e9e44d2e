"""A corpus from manifests: tables with one row for each recording."""

from dataclasses import replace
from pathlib import Path

from pydantic import PositiveInt

from sre.corpora.common.assembly import assemble_user_corpus, read_training_data
from sre.corpora.common.manifest_reader import MANIFEST_DESCRIPTION, ManifestReader
from sre.corpora.common.speaker_split import SplitOptions
from sre.corpora.common.trial_sets import TrialLists, TrialPaths, resolve_trial_paths
from sre.data.corpus import DEFAULT_REQUIREMENTS, Corpus, CorpusRequirements
from sre.errors import InputError
from sre.io.paths import require_paths
from sre.io.tables.headings import Channel


def prepare(
    root: Path | list[Path] | None,
    train: Path | list[Path] | None,
    trials: TrialPaths,
    dev_trials: Path | None,
    enrolments: Path | list[Path] | None,
    audio_root: Path | None,
    channel: Channel,
    sample_rate: PositiveInt | None,
    seed: int,
    split: SplitOptions,
    adapt: Path | None = None,
    needs: CorpusRequirements = DEFAULT_REQUIREMENTS,
) -> Corpus:
    """Return the corpus of the manifests `root`. conf/corpus/manifest.yaml describes the keys."""
    paths = require_paths(root, "corpus.root", MANIFEST_DESCRIPTION)
    if directory := next(filter(Path.is_dir, paths), None):
        raise InputError(
            f"{directory} is a directory. Use corpus=folder, or set corpus.root to "
            f"{MANIFEST_DESCRIPTION}."
        )
    has_lists = bool(trials or dev_trials or enrolments)
    reader = ManifestReader(needs.audio, channel, audio_root, sample_rate)
    recordings, metadata = reader.read_manifests(paths, needs_speakers=not has_lists)
    dropped: dict[str, int] = {}
    sets = None
    if has_lists:
        lists = TrialLists.read(resolve_trial_paths(trials, dev_trials), dropped, enrolments)
        sets = lists.resolve_sets(recordings, paths)
    training = read_training_data(train, reader, dropped)
    corpus = assemble_user_corpus(
        recordings,
        sets,
        dropped,
        needs,
        training=training,
        adapt=adapt,
        channel=channel,
        split=split,
        seed=seed,
    )
    return replace(corpus, metadata=metadata if len(metadata.columns) else None)
