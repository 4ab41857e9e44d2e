"""Find a corpus's files by name, in any directory layout of its discs."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from sre.errors import InputError, format_examples
from sre.io.lists.trial_lists import add_dropped_count
from sre.io.paths import AUDIO_SUFFIXES, to_absolute_path, walk_files
from sre.utils.atomic_files import compute_file_checksum

Roots = Path | list[Path] | None
COMPARED_BYTES = 2**16


class CorpusFiles:
    """An index of one corpus's files. Required files that are absent are listed in `missing`."""

    def __init__(self, key: str, title: str, roots: Roots) -> None:
        self.key = key
        self.title = title
        root_list = [roots] if isinstance(roots, Path) else roots or []
        self.roots = [_find_corpus_directory(to_absolute_path(root), key) for root in root_list]
        self.missing: list[str] = []
        self.used_paths: list[Path] = []
        self.audio: dict[str, list[Path]] = defaultdict(list)  # by lower-case stem
        self.lists: list[Path] = []
        for path in (path for root in self.roots if root.is_dir() for path in walk_files(root)):
            if path.suffix.lower() in AUDIO_SUFFIXES:
                self.audio[path.stem.lower()].append(path)
            elif "description" not in path.name.lower():
                self.lists.append(path)
        if not self.audio:
            self.missing.append("the audio (*.sph)")

    def match_lists(self, pattern: str, directory_name: str = "") -> list[Path]:
        """Return the lists that match `pattern`, a glob or a path, newest version first."""
        if "/" in pattern:
            return [to_absolute_path(pattern)] if to_absolute_path(pattern).is_file() else []
        matches = [
            path
            for path in self.lists
            if fnmatchcase(path.name.lower().removesuffix(".gz"), pattern.lower())
            and directory_name in ("", path.parent.name.lower())
        ]
        return sorted(matches, key=_parse_version, reverse=True)

    def find_lists(
        self,
        pattern: str | None,
        description: str,
        directory_name: str = "",
        *,
        required: bool = True,
        all_versions: bool = False,
    ) -> list[Path]:
        """Return the newest match in a list, or `all_versions`. It is empty if nothing matches."""
        matches = self.match_lists(pattern, directory_name) if pattern else []
        if pattern and required and not matches:
            self.missing.append(f"{description} ({Path(directory_name, pattern)})")
        if not all_versions:
            copies = [path for path in matches if path.name.lower() == matches[0].name.lower()]
            if len({compute_file_checksum(path) for path in copies}) > 1:
                raise self._build_conflict_error(copies)
            matches = matches[:1]
        self.used_paths += matches
        return matches

    def locate_audio(
        self, sides: pd.DataFrame, dropped: dict[str, int] | None = None
    ) -> pd.DataFrame:
        """Return `sides` with a `path` column. With `dropped`, sides may lack audio."""
        names = sorted(set(sides["file"]))
        paths = {name: str(self._select_audio_file(name)) for name in names if name in self.audio}
        absent = [f"{name}.sph" for name in names if name not in paths]
        if absent and (dropped is None or not paths):
            raise InputError(
                f"{self.title}: {len(paths):,} of {len(names):,} found of the audio files that the "
                f"lists name, in {self.format_roots()}. Missing: {format_examples(absent)}. Add "
                f"every disc to corpus.{self.key}."
            )
        present = sides["file"].isin(paths)
        if dropped is not None:
            add_dropped_count(dropped, f"{self.key} sides with no audio", (~present).sum())
        return sides[present].assign(path=sides["file"][present].map(paths))

    def format_roots(self) -> str:
        return ", ".join(
            f"{root}{'' if root.is_dir() else ' (no such directory)'}" for root in self.roots
        )

    def format_provenance(self) -> str:
        """Return the checksums of the lists used, since a key's version changes the labels."""
        files = {f"{path.name} ({compute_file_checksum(path)[:12]})" for path in self.used_paths}
        return f"{self.key} lists (SHA-256): {', '.join(sorted(files))}"

    def _select_audio_file(self, name: str) -> Path:
        best = min(self.audio[name], key=lambda path: (path.suffix.lower() != ".sph", path))
        copies = [path for path in self.audio[name] if path.suffix.lower() == best.suffix.lower()]
        if len(copies) > 1 and len({_read_size_and_prefix(path) for path in copies}) > 1:
            raise self._build_conflict_error(copies)
        return best

    def _build_conflict_error(self, copies: list[Path]) -> InputError:
        return InputError(
            f"{self.title}: one name has different contents in {format_examples(copies)}. Let "
            f"corpus.{self.key} name only this corpus's directories."
        )


def check_complete(*corpora: CorpusFiles) -> None:
    """Raise one InputError that lists the missing files of all `corpora`."""
    errors = []
    for files in (files for files in corpora if files.missing):
        file_count = len(files.used_paths) + bool(files.audio)
        total = file_count + len(files.missing)
        summary = f"{file_count} of {total} found in {files.format_roots()}"
        state = summary if files.roots else f"corpus.{files.key} is not set"
        errors.append(f"- {files.title}: {state}. Missing: {'; '.join(files.missing)}.")
    if errors:
        keys = ", ".join(files.key for files in corpora if files.missing)
        raise InputError(
            "\n".join(["The corpora are incomplete:", *errors])
            + f"\nList the directories of these files under {keys} in local/site.yaml."
        )


def _find_corpus_directory(root: Path, key: str) -> Path:
    """One release has SRE04, SRE05 and SRE06 as sibling directories that reuse file names."""
    years = {path.name.lower(): path for path in root.glob("[Ss][Rr][Ee]0[0-9]") if path.is_dir()}
    return years.get(key, root) if len(years) > 1 else root


def _parse_version(path: Path) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"v(\d+)", path.name.lower())], path.name.lower()


def _read_size_and_prefix(path: Path) -> tuple[int, bytes]:
    with path.open("rb") as stream:
        return path.stat().st_size, stream.read(COMPARED_BYTES)
