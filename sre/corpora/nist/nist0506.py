"""The data of Matrouf et al. (2007): Fisher, and NIST's evaluations of 2004, 2005 and 2006."""

import pandas as pd
from pydantic import PositiveInt

from sre.corpora.nist import keys
from sre.corpora.nist.calls import find_fisher_tables, read_fisher, select_usable_sides
from sre.corpora.nist.discs import CorpusFiles, Roots, check_complete
from sre.corpora.nist.evaluation import NistCondition, NistEvaluation
from sre.corpora.nist.formats import Sex, add_file_and_channel
from sre.corpora.nist.sre04 import Sre04Lists, Sre04Reader
from sre.corpora.nist.tables import describe_sides, describe_trials, join_recordings
from sre.data.corpus import Corpus
from sre.data.sampling import interleave_groups, shuffle_by_hash
from sre.io.lists.trial_lists import add_dropped_count, join_sets

PAPER_COUNTS = {
    "fisher": "about 10 million speech frames",
    "sre04": "2,938 sides of 124 speakers, male",
    "det7": "9,012 trials, 951 targets, 274 listed models, male",
    "det3": "9,720 trials, 741 targets, 354 listed models, male",
}


def prepare(
    fisher: Roots,
    sre04: Roots,
    sre05: Roots,
    sre06: Roots,
    sex: Sex,
    seed: int,
    fisher_sides: PositiveInt | None,
    fisher_skip: list[int],
    sre04_lists: Sre04Lists,
    det7: NistCondition,
    det3: NistCondition,
) -> Corpus:
    """Return the corpus. conf/corpus/nist0506.yaml and docs/nist.md describe the keys."""
    files = (
        CorpusFiles("fisher", "Fisher English part 1 (LDC2004S13, LDC2004T19)", fisher),
        CorpusFiles("sre04", "SRE04 (LDC2006S44)", sre04),
        CorpusFiles("sre05", "SRE05 (LDC2011S01, LDC2011S04)", sre05),
        CorpusFiles("sre06", "SRE06 (LDC2011S09, LDC2011S10, LDC2012S01)", sre06),
    )
    call_tables = find_fisher_tables(files[0])
    background = Sre04Reader(files[1], sre04_lists, sex)
    development = NistEvaluation("det7", files[2], det7, sex, keys.read_sre05)
    validation = NistEvaluation("det3", files[3], det3, sex, keys.read_sre06)
    check_complete(*files)

    dropped: dict[str, int] = {}
    calls = select_usable_sides(
        [*map(read_fisher, call_tables)], files[0], sex, fisher_skip, dropped
    )
    ubm = interleave_groups(shuffle_by_hash(calls, "side", seed), "speaker")
    ubm = ubm.groupby("sex").head(fisher_sides or len(ubm))
    add_dropped_count(dropped, "fisher sides beyond corpus.fisher_sides", len(calls) - len(ubm))
    subspace = background.read_sides(dropped)
    sides06, set06 = _read_evaluation_set(validation, reserved_ids=set())
    sides05, set05 = _read_evaluation_set(development, reserved_ids=set(sides06["recording"]))
    sets = {"det7": set05, "det3": set06}

    notes = [
        describe_sides("Fisher, for the UBM", ubm, PAPER_COUNTS["fisher"]),
        describe_sides("SRE04, for the subspace and cohort", subspace, PAPER_COUNTS["sre04"]),
        *(describe_trials(name, trials, PAPER_COUNTS[name]) for name, (_, trials) in sets.items()),
        *(corpus.format_provenance() for corpus in files),
    ]
    recordings = join_recordings(
        ubm.assign(ubm=True), subspace.assign(subspace=True, cohort=True), sides05, sides06
    )
    dropped |= development.dropped | validation.dropped
    return Corpus(recordings, *join_sets(sets), development="det7", notes=notes, dropped=dropped)


def _read_evaluation_set(
    evaluation: NistEvaluation, reserved_ids: set[str]
) -> tuple[pd.DataFrame, tuple[pd.DataFrame, pd.DataFrame]]:
    """Sides have NIST's names, prefixed with the corpus key if they are in `reserved_ids`."""

    def to_recording_ids(sides: pd.Series) -> pd.Series:
        return sides.mask(sides.isin(reserved_ids), f"{evaluation.corpus_files.key}-" + sides)

    sides, models, trials = evaluation.read_tables()
    sides = evaluation.corpus_files.locate_audio(add_file_and_channel(sides))
    sides = sides.assign(recording=to_recording_ids(sides["side"]))
    enrolments = models.assign(recording=to_recording_ids(models["side"]))[["model", "recording"]]
    return sides, (enrolments, trials.assign(test=to_recording_ids(trials["test"])))
