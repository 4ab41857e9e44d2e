"""VoxCeleb1 and CN-Celeb, in the layout in which they are distributed.

If no system reads audio, the recordings are the ids of the lists, and no audio tree is required.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import BeforeValidator, Field

from sre.corpora.common.assembly import assemble_corpus, read_training_data
from sre.corpora.common.directory_tree import add_sexes, find_speaker_root, scan_trees
from sre.corpora.common.manifest_reader import ManifestReader
from sre.corpora.common.trial_sets import TrialLists, TrialPaths, resolve_trial_paths
from sre.data.corpus import DEFAULT_REQUIREMENTS, Corpus, CorpusRequirements
from sre.errors import InputError, format_examples
from sre.io.paths import require_path, require_paths, strip_audio_extension
from sre.io.tables.reader import read_ids

SPEAKER_ID = r"(id\d{5})"
VOXCELEB1_LISTS = {"o": "veri_test2.txt", "e": "list_test_all2.txt", "h": "list_test_hard2.txt"}
VOXCELEB1_SPEAKER_GLOB = "id1[0-9][0-9][0-9][0-9]"
VOXCELEB1_SEARCH_DEPTH = 3  # directory levels, including the root
VOXCELEB1_DESCRIPTION = (
    "the directory with VoxCeleb1's trial lists and its audio trees, such as dev/wav and test/wav"
)
# VoxCeleb2's test set is not read, since only its dev set is disjoint from VoxCeleb1.
VOXCELEB2_SUBDIRECTORIES = ("dev/aac", "dev/wav", "aac", "wav")
CNCELEB_DESCRIPTION = "the directory CN-Celeb_flac, which contains eval/lists/trials.lst"
CNCELEB_GENRE = rf"{SPEAKER_ID}[-/](?P<genre>[a-z_]+)-\d+"

VoxCelebSets = Annotated[
    list[Literal["o", "e", "h"]],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
    Field(min_length=1),
]


def prepare_voxceleb1(
    root: Path | list[Path] | None,
    train: Path | list[Path] | None,
    sets: VoxCelebSets,
    trials: TrialPaths,
    dev_trials: Path | None,
    adapt: Path | None = None,
    needs: CorpusRequirements = DEFAULT_REQUIREMENTS,
) -> Corpus:
    """Return VoxCeleb1. conf/corpus/voxceleb1.yaml describes the keys."""
    roots = []
    if root or needs.audio or not trials:
        roots = require_paths(root, "corpus.root", VOXCELEB1_DESCRIPTION)
    dropped: dict[str, int] = {}
    paths = resolve_trial_paths(trials or _find_voxceleb1_lists(roots, sets), dev_trials)
    lists = TrialLists.read(paths, dropped)
    if needs.audio:
        trees = [tree for directory in roots for tree in _find_voxceleb1_trees(directory)]
        recordings = scan_trees(trees, "corpus.root", None, dropped)
    else:
        trees = []
        recordings = _list_recordings(lists)
    recordings = add_sexes(recordings, [*roots, *trees], None)
    reader = ManifestReader(needs.audio)
    training = read_training_data(train, reader, dropped, None, VOXCELEB2_SUBDIRECTORIES)
    resolved = lists.resolve_sets(recordings, trees)
    return assemble_corpus(recordings, resolved, dropped, needs, training=training, adapt=adapt)


def _find_voxceleb1_lists(roots: Sequence[Path], sets: Sequence[str]) -> dict[str, Path]:
    paths = {}
    for name in sets:
        patterns = VOXCELEB1_LISTS[name], f"*/{VOXCELEB1_LISTS[name]}"
        files = (
            file for pattern in patterns for root in roots for file in sorted(root.glob(pattern))
        )
        if file := next(files, None):
            paths[name] = file
    if missing := [VOXCELEB1_LISTS[name] for name in sets if name not in paths]:
        subset = f", set corpus.sets=[{','.join(paths)}]" if paths else ""
        raise InputError(
            f"Missing in {format_examples(roots)}: {', '.join(missing)}. Copy these trial lists "
            f"from the VoxCeleb1 website{subset}, or name your lists as corpus.trials={{o: FILE}}."
        )
    return paths


def _find_voxceleb1_trees(root: Path) -> list[Path]:
    """Return the directories that contain speaker directories, except annotations.

    A tree is skipped if shallower trees have all its speakers, as a merged copy does.
    """
    trees: list[Path] = []
    speakers: set[str] = set()
    directories = [root]
    for _ in range(VOXCELEB1_SEARCH_DEPTH):
        paths = [path for d in directories for path in d.glob(VOXCELEB1_SPEAKER_GLOB)]
        non_trees = set(directories) - {path.parent for path in paths}
        paths = [path for path in paths if path.parent.name != "txt" and path.name not in speakers]
        trees += sorted({path.parent for path in paths})
        speakers.update(path.name for path in paths)
        directories = [child for parent in non_trees for child in parent.glob("*/")]
    if trees:
        return trees
    raise InputError(
        f"No speaker directory, such as id10270, found in {root}. Set corpus.root to "
        f"{VOXCELEB1_DESCRIPTION}."
    )


def prepare_cnceleb(
    root: Path | None,
    train: Path | list[Path] | None,
    trials: TrialPaths,
    dev_trials: Path | None,
    enrolments: Path | list[Path] | None,
    adapt: Path | None = None,
    needs: CorpusRequirements = DEFAULT_REQUIREMENTS,
) -> Corpus:
    """Return CN-Celeb1. conf/corpus/cnceleb.yaml describes the keys."""
    root = require_path(root, "corpus.root", CNCELEB_DESCRIPTION)
    root = find_speaker_root(root, ["CN-Celeb_flac", "CN-Celeb"])

    def require_part(name: str) -> Path:
        return require_path(root / name, "corpus.root", CNCELEB_DESCRIPTION)

    dropped: dict[str, int] = {}
    paths = resolve_trial_paths(trials or require_part("eval/lists/trials.lst"), dev_trials)
    lists = TrialLists.read(paths, dropped, enrolments or require_part("eval/lists/enroll.lst"))
    training = read_training_data(train, ManifestReader(needs.audio), dropped, None, ["data"])
    trees = []
    if needs.audio:
        trees = [require_part("eval"), *filter(Path.is_dir, [root / "data"])]
        recordings = scan_trees(trees, "corpus.root", None, dropped)
        # The lists name the FLAC files as .wav, and so do the embeddings of other toolkits.
        ids = recordings["recording"].map(strip_audio_extension) + ".wav"
        recordings = recordings.assign(recording=ids, speaker=_extract_speakers(ids), session="")
        if len(trees) > 1:
            is_training = recordings["speaker"].isin(read_ids(require_part("dev/dev.lst")))
            training = pd.concat([recordings[is_training], training])
    else:
        recordings = _list_recordings(lists)
    sets = lists.resolve_sets(recordings, trees)
    training = recordings.head(0) if training is None else training
    corpus = assemble_corpus(recordings, sets, dropped, needs, training=training, adapt=adapt)
    genres = recordings["recording"].str.extract(CNCELEB_GENRE)[["genre"]]
    return replace(corpus, metadata=genres.set_axis(recordings["recording"]))


def _list_recordings(lists: TrialLists) -> pd.DataFrame:
    ids = pd.Series(lists.list_recording_names(), dtype=str)
    speakers = _extract_speakers(ids)
    return pd.DataFrame({"recording": ids, "path": ids, "kind": "none", "speaker": speakers})


def _extract_speakers(ids: pd.Series) -> pd.Series:
    """Return the speaker in each recording id, or "" for an anonymised id."""
    return ids.str.extract(SPEAKER_ID, expand=False).fillna("")
