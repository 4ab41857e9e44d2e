"""The conversation sides of Fisher and Switchboard Cellular, from their call tables."""

from pathlib import Path

import pandas as pd

from sre.corpora.nist.discs import CorpusFiles
from sre.corpora.nist.formats import (
    Sex,
    add_file_and_channel,
    filter_and_count,
    get_sex_directories,
    read_lowercase_table,
    select_numbered_columns,
)
from sre.io.tables.table import TextTable

# In order of preference: only the call data identifies speakers. The others have only the sexes.
FISHER_TABLES = ("fe_03_p1_calldata.tbl", "fe_03_p1_filelist.tbl", "filetable.txt")
SWITCHBOARD_TABLE = "swb_callstats.tbl"


def find_fisher_tables(files: CorpusFiles) -> list[Path]:
    if name := next(filter(files.match_lists, FISHER_TABLES), None):
        return files.find_lists(name, "the call table", all_versions=True)
    files.missing.append(f"a call table, from LDC2004T19 ({' or '.join(FISHER_TABLES)})")
    return []


def read_fisher(path: Path) -> pd.DataFrame:
    """Return `call`, `side`, `speaker` and `sex` for each side in a Fisher call table."""
    table = read_lowercase_table(path, 3, ragged=True)
    if "calldata" in path.name.lower():
        calls = select_numbered_columns(table, call=1, pin_a=6, sex_a=7, pin_b=11, sex_b=12)
    else:
        text = table.rows.apply(" ".join, axis=1)
        calls = text.str.extract(r"(?<!\d)(?P<call>\d{5})(?:\.sph)? +(?P<sex_a>\S)(?P<sex_b>\S)")
        table.raise_if_invalid(
            calls["call"].isna(), "expected a call and two sexes, as 'fe_03_00001.sph mf'"
        )
        calls = calls.assign(pin_a="", pin_b="")
    sides = _split_calls_into_sides(table, calls, "fe_03_")
    # A PIN was sometimes used by a second person, which a change of sex reveals.
    speakers = (sides["pin"] + "-" + sides["sex"]).where(sides["pin"] != "", sides["side"])
    return sides.assign(speaker="fisher-" + speakers)


def read_switchboard(path: Path) -> pd.DataFrame:
    table = read_lowercase_table(path, 5, ragged=True)
    calls = select_numbered_columns(table, call=1, pin_a=2, pin_b=3, sex_a=4, sex_b=5)
    sides = _split_calls_into_sides(table, calls, "sw_")
    return sides.assign(speaker="switchboard-" + sides["pin"])


def select_usable_sides(
    tables: list[pd.DataFrame],
    files: CorpusFiles,
    sex: Sex,
    skipped_calls: list[int],
    dropped: dict[str, int],
) -> pd.DataFrame:
    """Return the sides of `sex` that have audio and one speaker, except `skipped_calls`."""
    sides = pd.concat(tables).drop_duplicates(["side", "speaker", "sex"]).reset_index(drop=True)
    is_unambiguous = sides["sex"].isin(["m", "f"]) & ~sides["side"].duplicated(keep=False)
    sides = filter_and_count(
        sides, is_unambiguous, dropped, f"{files.key} sides with no single speaker and sex"
    )
    sides = sides[sides["sex"].isin(get_sex_directories(sex).values())]
    sides = filter_and_count(
        sides, ~sides["call"].isin(skipped_calls), dropped, f"{files.key} sides of skipped calls"
    )
    sides = files.locate_audio(add_file_and_channel(sides), dropped)
    return sides.assign(recording=sides["side"])


def _split_calls_into_sides(table: TextTable, calls: pd.DataFrame, prefix: str) -> pd.DataFrame:
    table.raise_if_invalid(~calls["call"].str.fullmatch(r"\d{1,5}"), "expected a call number first")
    return pd.concat(
        pd.DataFrame(
            {
                "call": calls["call"].astype(int),
                "side": prefix + calls["call"].str.zfill(5) + f"_{channel}",
                "pin": calls[f"pin_{channel}"],
                "sex": calls[f"sex_{channel}"].str[:1],
            }
        )
        for channel in "ab"
    )
