"""Directory trees of speaker/session/file or speaker/file."""

from pathlib import Path

from sre.corpora.common.assembly import assemble_user_corpus, read_training_data
from sre.corpora.common.directory_tree import LAYOUT_DESCRIPTION, find_speaker_root, scan_trees
from sre.corpora.common.manifest_reader import ManifestReader
from sre.corpora.common.speaker_split import SplitOptions
from sre.corpora.common.trial_sets import TrialLists, TrialPaths, resolve_trial_paths
from sre.data.corpus import DEFAULT_REQUIREMENTS, Corpus, CorpusRequirements
from sre.data.duplicates import drop_duplicate_files
from sre.io.lists.trial_lists import add_dropped_count
from sre.io.paths import require_paths
from sre.io.tables.headings import Channel


def prepare(
    root: Path | list[Path] | None,
    train: Path | list[Path] | None,
    trials: TrialPaths,
    dev_trials: Path | None,
    sexes: Path | None,
    channel: Channel,
    seed: int,
    split: SplitOptions,
    enrolments: Path | list[Path] | None = None,
    adapt: Path | None = None,
    needs: CorpusRequirements = DEFAULT_REQUIREMENTS,
) -> Corpus:
    """Return the corpus under `root`. conf/corpus/folder.yaml describes the keys."""
    dropped: dict[str, int] = {}
    roots = list(map(find_speaker_root, require_paths(root, "corpus.root", LAYOUT_DESCRIPTION)))
    recordings = scan_trees(roots, "corpus.root", sexes, dropped, allow_top_level=bool(enrolments))
    sets = None
    if trials or dev_trials or enrolments:
        lists = TrialLists.read(resolve_trial_paths(trials, dev_trials), dropped, enrolments)
        sets = lists.resolve_sets(recordings, roots)
    else:
        scanned_count = len(recordings)
        recordings = drop_duplicate_files(recordings)
        copy_count = scanned_count - len(recordings)
        add_dropped_count(dropped, "copies of another file of the same speaker", copy_count)
        recordings["has_session"] = recordings["recording"].str.count("/") > 1
    training = read_training_data(train, ManifestReader(needs.audio, channel), dropped, sexes)
    return assemble_user_corpus(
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
