"""The whole conversation sides of the 2004 evaluation, with their speakers."""

from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from sre.corpora.nist.discs import CorpusFiles
from sre.corpora.nist.evaluation import to_mixer_speaker_ids
from sre.corpora.nist.formats import (
    Sex,
    filter_and_count,
    get_sex_directories,
    read_columns,
    read_training_list,
)
from sre.io.lists.ids import normalise_nist_ids

COLUMNS = ["file", "pin", "sex"]


class Sre04Lists(BaseModel, extra="forbid"):
    key: str
    speaker_map: str | None
    train: str
    speaker_list: str | None


class Sre04Reader:
    def __init__(self, files: CorpusFiles, lists: Sre04Lists, sex: Sex) -> None:
        self.corpus_files = files
        self.sexes = get_sex_directories(sex)
        self.speaker_lists = files.find_lists(lists.speaker_list, "the speaker list")
        self.keys = []
        self.speaker_maps = []
        self.training_lists = []
        if not lists.speaker_list:
            self.keys = files.find_lists(lists.key, "NIST's key, from sre04_key.tgz")
            self.speaker_maps = files.find_lists(
                lists.speaker_map, "the speaker map, from sre04_key.tgz"
            )
            for directory_name in self.sexes if lists.speaker_map else ():
                self.training_lists += files.find_lists(
                    lists.train, "training lists", directory_name, all_versions=True
                )

    def read_sides(self, dropped: dict[str, int]) -> pd.DataFrame:
        sides = pd.concat(
            [
                *map(read_speaker_list, self.speaker_lists),
                *map(read_key, self.keys),
                *(self._read_training_sides(path, dropped) for path in self.speaker_maps),
            ]
        ).drop_duplicates()
        sides = sides[sides["sex"].isin(self.sexes.values())].sort_values(COLUMNS)
        is_valid = sides["pin"].str.contains(r"\d") & ~sides["file"].duplicated(keep=False)
        sides = filter_and_count(sides, is_valid, dropped, "sre04 sides with no single speaker")
        # The key's A or B is the side of the original call. The files are mono.
        return self.corpus_files.locate_audio(sides.reset_index(drop=True), dropped).assign(
            recording=lambda sides: "sre04-" + sides["file"],
            speaker=lambda sides: to_mixer_speaker_ids(sides["pin"]),
            channel=0,
        )

    def _read_training_sides(self, speaker_map: Path, dropped: dict[str, int]) -> pd.DataFrame:
        speakers, table = read_columns(speaker_map, model=1, pin=2, sex=4)
        speakers["sex"] = table.parse_sexes(speakers["sex"])
        files = pd.concat(map(read_training_list, self.training_lists)).drop_duplicates()
        mask = files["model"].isin(speakers["model"])
        files = filter_and_count(files, mask, dropped, "sre04 training files of unmapped models")
        return files.rename(columns={"side": "file"}).merge(speakers)[COLUMNS]


def read_key(path: Path) -> pd.DataFrame:
    """Return COLUMNS for the whole sides. The 10 s and 30 s segments are excerpts of them."""
    rows, table = read_columns(path, file=1, kind=5, pin=6, sex=7)
    table.raise_if_invalid(
        ~rows["kind"].isin(["1s", "30", "10", "1c"]), "field 5 is not 1s, 30, 10 or 1c"
    )
    rows = rows[rows["kind"] == "1s"]
    rows = rows.assign(file=normalise_nist_ids(rows["file"]), sex=table.parse_sexes(rows["sex"]))
    return rows[COLUMNS]


def read_speaker_list(path: Path) -> pd.DataFrame:
    rows, table = read_columns(path, pin=1, sex=2, year=3, file=4)
    rows = rows[rows["year"] == "sre2004"]
    table.raise_if_invalid(
        pd.Series(rows.empty, table.rows.index), "no line of this list is of sre2004"
    )
    return rows.assign(sex=table.parse_sexes(rows["sex"]))[COLUMNS]
