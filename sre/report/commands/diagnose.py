"""The result of `sre diagnose`, as terminal tables, JSON, and a page with playable audio."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from sre.data.recording import Recording
from sre.errors import InputError, format_error
from sre.evaluation.diagnosis.label_errors import LabelErrors
from sre.evaluation.recording_quality import QUALITY_MEASURES, has_audio, load_tested_audio
from sre.io.audio.source import FilePath, Source
from sre.io.outputs import replace_output_files
from sre.io.paths import expand_user
from sre.report.builder import ReportBuilder, Section
from sre.report.formatting import ResultFormatter
from sre.report.result_tables import build_breakdown_tables
from sre.report.tables import Cell, ReportTable, format_csv, make_slug
from sre.utils.logging import log

PAGE_FILE = "diagnosis.html"
MAX_LISTED_ERRORS = 20  # of each kind, in a table; the JSON has all
MAX_LISTED_RECORDINGS = 4  # of a trial
MAX_TERMINAL_TRIALS = 5  # of each class, in each set
MAX_AUDIO_SECONDS = 60
RECORDING_HEADINGS = ["recording", "speaker", "speech, s", "SNR, dB", "bandwidth, Hz"]

# The leading cells of a table row, and its recordings with their roles.
RowGroup = tuple[list[str], Sequence[tuple[str, Recording]]]


@dataclass
class Diagnosis:
    """`breakdown`, `worst_trials` and the three lists of label errors are data frames."""

    directory: Path
    system: str
    norm: str
    breakdown: pd.DataFrame = field(repr=False)
    worst_trials: pd.DataFrame = field(repr=False)
    warnings: list[str]
    _errors: LabelErrors = field(repr=False)
    _trial_recordings: Sequence[Sequence[tuple[str, Recording]]] = field(repr=False)
    _recordings: Mapping[str, Recording] = field(repr=False)  # by id, without any condition
    _quality: pd.DataFrame = field(repr=False)  # by recording key
    _formatter: ResultFormatter = field(repr=False)

    @property
    def mislabelled_recordings(self) -> pd.DataFrame:
        """`recording`, its labelled `speaker` and `score`, most suspect first."""
        return self._errors.mislabelled

    @property
    def duplicate_speakers(self) -> pd.DataFrame:
        """`speakers` (two ids) and `score`, most suspect first."""
        return self._errors.duplicates[["speakers", "score"]]

    @property
    def leaked_speakers(self) -> pd.DataFrame:
        """The `duplicate_speakers` that pair an evaluation speaker with a training speaker."""
        return self.duplicate_speakers[self._errors.duplicates["is_leakage"]]

    def to_json(self) -> str:
        """Return the output of `sre diagnose --json`."""
        recordings = [
            [{"side": side} | self._describe_recording(recording) for side, recording in sides]
            for sides in self._trial_recordings
        ]
        frames = {
            "mislabelled_recordings": self.mislabelled_recordings,
            "duplicate_speakers": self.duplicate_speakers,
            "leaked_speakers": self.leaked_speakers,
            "worst_trials": self.worst_trials.assign(recordings=recordings),
            "breakdown": self.breakdown,
        }
        contents = {"system": self.system, "norm": self.norm}
        contents |= {name: json.loads(f.to_json(orient="records")) for name, f in frames.items()}
        return json.dumps(contents | {"notes": [self._errors.note], "warnings": self.warnings})

    def show(self) -> None:
        """Print the tables, with fewer trials than the page has."""
        print("\n".join(filter(None, [self._format_title(), self._formatter.condition])))
        for warning in self.warnings:
            print(warning)
        errors, *other_sections = self._build_sections(None)
        for section in [*other_sections, errors]:
            for table in section.tables:
                table.show()
        print("", *errors.paragraphs, sep="\n")

    def write(self, output_directory: FilePath) -> Path:
        """Write the page and its audio, replacing only a previous diagnosis. Return its path."""
        directory = expand_user(output_directory)
        files: dict[str, str | bytes] = {"diagnosis.json": self.to_json()}
        if len(self.breakdown):
            files["breakdown.csv"] = format_csv(self.breakdown)
        builder = ReportBuilder(self._formatter, self.warnings)
        errors, breakdowns, trials = self._build_sections(files)
        builder.add_section(errors, with_condition=False)
        builder.add_section(breakdowns)
        builder.add_section(trials)
        builder.add_document_tables(*breakdowns.tables)
        files |= builder.render_files(self._format_title(), "breakdown")
        files[PAGE_FILE] = files.pop("report.html")
        replace_output_files(directory, "diagnosis-files.json", files, "diagnosis")
        return directory / PAGE_FILE

    def _format_title(self) -> str:
        label = self._formatter.format_label(self.system, self.norm)
        return f"Diagnosis of {label}, in {self.directory}"

    def _build_sections(self, files: dict[str, str | bytes] | None) -> list[Section]:
        """The audio of the tables is added to `files`. None selects the terminal's tables."""
        breakdown_tables = []
        if len(self.breakdown):
            tables = build_breakdown_tables(self.breakdown, self._formatter)
            breakdown_tables = list(map(_drop_system_column, tables))
        breakdown_note = (
            "Trials are grouped by their test recording, and are narrowband if either side is. "
            "Duration is that of the detected speech. Speakers are those with target trials."
        )
        return [
            self._build_label_section(files),
            Section("Breakdowns", [breakdown_note], tables=breakdown_tables),
            Section("Worst trials", tables=self._build_trial_tables(files)),
        ]

    def _build_label_section(self, files: dict[str, str | bytes] | None) -> Section:
        errors = self._errors

        def get_example(speaker: str) -> Recording:
            return self._recordings[errors.examples[speaker]]

        recording_groups: list[RowGroup] = []
        for name, speaker, score in errors.mislabelled.head(MAX_LISTED_ERRORS).to_numpy():
            recordings = [("suspect", self._recordings[name]), ("typical", get_example(speaker))]
            recording_groups.append(([f"{score:.2f}"], recordings[: 1 if files is None else 2]))
        speaker_groups: list[RowGroup] = []
        for speakers, score, _ in errors.duplicates.head(MAX_LISTED_ERRORS).to_numpy():
            roles = ["evaluation" if s in errors.evaluated else "training" for s in speakers]
            recordings = list(zip(roles, map(get_example, speakers), strict=True))
            speaker_groups.append(([f"{score:.2f}"], recordings))
        groups_by_title = {
            "Recordings that do not match their speaker": (recording_groups, errors.mislabelled),
            "Pairs of ids that may be one speaker": (speaker_groups, errors.duplicates),
        }
        tables = []
        for title, (groups, listing) in groups_by_title.items():
            if groups:
                table = self._build_table(title, ["score", "role"], groups, files)
                note = f"The first {len(groups)} of {len(listing):,}. --json lists all."
                tables.append(replace(table, notes=[note]) if len(listing) > len(groups) else table)
        summary = (
            f"Suspected mislabelled recordings: {len(errors.mislabelled):,}. Suspected duplicate "
            f"speakers: {len(errors.duplicates):,}, including {len(self.leaked_speakers):,} "
            "between evaluation and training (data leakage). Nothing is dropped. Listen to the "
            "audio before changing a label."
        )
        return Section("Suspected label errors", [summary, errors.note], tables=tables)

    def _build_trial_tables(self, files: dict[str, str | bytes] | None) -> list[ReportTable]:
        tables = []
        for (set_name, is_target), rows in self.worst_trials.groupby(["set", "target"], sort=False):
            groups = [
                (
                    [f"{row.score:.4g}", f"{row.llr:.1f}"],
                    self._trial_recordings[row.Index][:MAX_LISTED_RECORDINGS],
                )
                for row in rows.head(MAX_TERMINAL_TRIALS if files is None else None).itertuples()
            ]
            kind = "Lowest-scoring target" if is_target else "Highest-scoring non-target"
            title = f"{kind} trials, on {set_name}"
            tables.append(self._build_table(title, ["score", "LLR", "side"], groups, files))
        return tables

    def _build_table(
        self,
        title: str,
        headings: list[str],
        groups: Sequence[RowGroup],
        files: dict[str, str | bytes] | None,
    ) -> ReportTable:
        """Return a row for each recording, without the columns that are empty."""
        rows = []
        for cells, recordings in groups:
            for role, recording in recordings:
                values = self._describe_recording(recording)
                measures = [f"{values[name]:g}".replace("nan", "") for name in QUALITY_MEASURES]
                path = Cell(_format_source(recording.source))
                if files is not None and has_audio(recording):
                    path.audio_url = _add_audio_file(recording, files)
                rows.append([*cells, role, recording.name, values["speaker"], *measures, path])
                cells = [""] * len(cells)
        header = [*headings, *RECORDING_HEADINGS, "audio"]
        indices = [index for index in range(len(header)) if any(row[index] for row in rows)]
        header, *rows = ([row[index] for index in indices] for row in (header, *rows))
        path_count = header.count("audio")
        return ReportTable(title, header, rows, len(header), optional_column_count=path_count)

    def _describe_recording(self, recording: Recording) -> dict[str, Any]:
        source = recording.source
        return {
            "recording": recording.name,
            "speaker": self._errors.speakers.get(recording.name, recording.speaker),
            "path": " + ".join(source.paths) or None,
            "channel": source.channel,
            "start": source.start,
            "end": source.end,
            **self._quality.reindex([recording.key]).iloc[0],
        }


def _drop_system_column(table: ReportTable) -> ReportTable:
    header, *rows = ([row[0], *row[table.labels :]] for row in (table.header, *table.rows))
    return replace(table, header=header, rows=rows, labels=1)


def _format_source(source: Source) -> str:
    """Return the first path, with any channel, time span and count of further files."""
    parts = list(source.paths[:1])
    if len(source.paths) > 1:
        parts.append(f"and {len(source.paths) - 1} more files")
    if source.channel is not None:
        parts.append(f"channel {chr(ord('A') + source.channel)}")
    if source.start or source.end:
        parts.append(f"{source.start or 0:g} s to {f'{source.end:g} s' if source.end else 'end'}")
    return ", ".join(parts)


def _add_audio_file(recording: Recording, files: dict[str, str | bytes]) -> str:
    """Add the start of the audio to `files`, and return its relative path; "" if unreadable."""
    name = f"audio/{make_slug(recording.key)}.flac"
    if name not in files:
        try:
            samples, rate = load_tested_audio(recording)
        except (InputError, OSError) as error:
            log.warning(f"The page has no audio for {recording.name}. {format_error(error)}")
            return ""
        samples = samples[: MAX_AUDIO_SECONDS * rate]
        peak = np.abs(samples).max(initial=1)  # a condition may exceed full scale
        soundfile.write(file := io.BytesIO(), samples / peak, rate, format="FLAC")
        files[name] = file.getvalue()
    return name
