"""Scan directory trees of speaker/session/file or speaker/file into a table of recordings."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sre.errors import InputError, format_examples
from sre.io.lists.ids import sanitise_id
from sre.io.lists.trial_lists import add_dropped_count
from sre.io.paths import AUDIO_SUFFIXES, find_audio_files, require_path, strip_audio_extension
from sre.io.tables.reader import read_sexes

LAYOUT_DESCRIPTION = "a directory of speaker/session/file or speaker/file"
AUDIO_SUBDIRECTORIES = ("wav", "aac")  # VoxCeleb's speaker directories are inside these
SEX_FILES = ("spk2gender", "vox1_meta.csv", "vox2_meta.csv")


def find_speaker_root(root: Path, names: Sequence[str] = AUDIO_SUBDIRECTORIES) -> Path:
    """Return the first of the subdirectories `names` that exists, or else `root`."""
    return next((root / name for name in names if (root / name).is_dir()), root)


def scan_trees(
    roots: Sequence[Path],
    key: str,
    sexes: Path | None,
    dropped: dict[str, int],
    *,
    allow_top_level: bool = False,
) -> pd.DataFrame:
    """Return `recording`, `path`, `speaker`, `session` and `sex`. `key` is the roots' config key.

    An id is the path below its root. With `allow_top_level`, a file may have no speaker.
    """
    tables = [_scan_tree(root, key, dropped, allow_top_level) for root in dict.fromkeys(roots)]
    recordings = pd.concat(tables, ignore_index=True)
    # One recording in two formats would count as two sessions and be tested against itself.
    stems = recordings["recording"].map(strip_audio_extension)
    if len(duplicates := recordings["path"][stems.duplicated(keep=False)]):
        raise InputError(
            f"These files differ only in file extension, whitespace or root: "
            f"{format_examples(duplicates)}. Remove or rename the duplicates."
        )
    return add_sexes(recordings, roots, sexes)


def _scan_tree(
    root: Path, key: str, dropped: dict[str, int], allow_top_level: bool
) -> pd.DataFrame:
    rows = []
    top_level_count = 0
    for path in find_audio_files(root):
        parts = path.parts[len(root.parts) :]
        if len(parts) > 3:
            raise InputError(
                f"{path} is too deep to identify its speaker. Set {key} to {LAYOUT_DESCRIPTION}."
            )
        if len(parts) == 1 and not allow_top_level:
            top_level_count += 1
            continue
        speaker = sanitise_id(parts[0]) if len(parts) > 1 else ""
        rows.append((sanitise_id("/".join(parts)), str(path), speaker, "/".join(parts[:2])))
    if not rows:
        raise InputError(
            f"0 recordings found in {root} ({top_level_count:,} files are in no speaker "
            f"directory). Set {key} to {LAYOUT_DESCRIPTION}, with the file extensions "
            f"{', '.join(AUDIO_SUFFIXES)}."
        )
    add_dropped_count(dropped, "audio files in no speaker directory", top_level_count)
    return pd.DataFrame(rows, columns=["recording", "path", "speaker", "session"])


def add_sexes(recordings: pd.DataFrame, roots: Sequence[Path], sexes: Path | None) -> pd.DataFrame:
    """Return `recordings` with `sex`, from the list `sexes` or else from SEX_FILES near `roots`."""
    if sexes:
        files = [require_path(sexes, "corpus.sexes", "a list of 'speaker m|f'")]
    else:
        files = [file for root in roots for file in _list_sex_files(root) if file.is_file()]
    by_speaker = {
        sanitise_id(str(speaker)): sex
        for file in reversed(dict.fromkeys(files))
        for speaker, sex in read_sexes(file).items()
    }
    return recordings.assign(sex=[by_speaker.get(name, "") for name in recordings["speaker"]])


def _list_sex_files(root: Path) -> list[Path]:
    """VoxCeleb's metadata file is next to wav/ or next to test/."""
    directories = [root, root.parent] if root.name in AUDIO_SUBDIRECTORIES else [root]
    files = [directory / name for directory in directories for name in SEX_FILES]
    return files + [root.parent.parent / name for name in SEX_FILES[1:]]
