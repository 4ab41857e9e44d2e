"""Parse the entries of wav.scp. Known decoder commands are interpreted and never executed."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from desphere import DesphereError

from sre.errors import InputError
from sre.io.audio import sphere
from sre.io.kaldi_archive import parse_specifier
from sre.io.paths import resolve_kaldi_path

SHELL_SYNTAX = re.compile(r"[|;&<>`$*?\n]")
FFMPEG_OPTIONS = (
    r"(?:-(?:(?:v|loglevel)\n\w+|nostdin|hide_banner|y|vn|f\nwav|(?:acodec|c:a)\npcm_s16le)\n)*"
)
# For each decoder, the newline-terminated arguments with which it does nothing but decode.
DECODER_ARGUMENTS = {
    "sph2pipe": r"(?:(?:-p|-f\n?(?:wav|rif|sph)|-c\n?(?P<channel>[12])"
    r"|-t\n?(?P<start>\d+\.?\d*|\.\d+)?:(?P<end>\d+\.?\d*|\.\d+)?)\n)*(?P<file>[^-].*)\n",
    "flac": r"(?:(?:-[cdsf]+|--(?:decode|stdout|silent|totally-silent))\n)+(?P<file>[^-].*)\n",
    "ffmpeg": rf"{FFMPEG_OPTIONS}-i\n(?P<file>[^-].*)\n{FFMPEG_OPTIONS}(?:-|pipe:1?)\n",
}


class WavScpEntry(NamedTuple):
    path: str
    kind: str = "audio"
    channel: int | None = None
    start: float | None = None
    end: float | None = None


def parse_entry(entry: str, directory: Path) -> WavScpEntry:
    """Parse the text after the id. Relative paths are resolved from the data `directory`."""
    if parse_specifier(entry)["offset"]:
        return WavScpEntry(resolve_specifier(entry, directory), "archive")
    if not entry.endswith("|"):
        return WavScpEntry(resolve_kaldi_path(entry, directory))
    command = entry.removesuffix("|").strip()
    if not (options := _parse_decoder_command(command)):
        return WavScpEntry(command, "command")
    start, end = (float(options[name]) if name in options else None for name in ("start", "end"))
    channel = int(options["channel"]) - 1 if "channel" in options else None
    path = resolve_kaldi_path(options["file"], directory)
    parsed = WavScpEntry(path, "audio", channel, start, end)
    return _clip_to_file(parsed) if channel or end else parsed


def resolve_specifier(specifier: str, directory: Path) -> str:
    """Return `file.ark:offset[ranges]` with the file resolved from the data `directory`."""
    file = parse_specifier(specifier)["file"]
    return resolve_kaldi_path(file, directory) + specifier.removeprefix(file)


def _parse_decoder_command(command: str) -> dict[str, str]:
    # The decoder's path may be a variable, as in $KALDI_ROOT/tools.
    if SHELL_SYNTAX.search(command.removeprefix("$")):
        return {}
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        return {}
    pattern = DECODER_ARGUMENTS.get(Path(program).name)
    match = pattern and re.fullmatch(pattern, "".join(f"{argument}\n" for argument in arguments))
    return {name: value for name, value in match.groupdict().items() if value} if match else {}


def _clip_to_file(entry: WavScpEntry) -> WavScpEntry:
    """sph2pipe ignores -c on mono audio, and stops at the end of the file regardless of -t."""
    # Stage 0 reports all unreadable files together.
    with suppress(OSError, InputError, DesphereError), Path(entry.path).open("rb") as stream:
        if header := sphere.read_header(stream):
            channel = entry.channel if header.channel_count > 1 else 0
            end = entry.end and min(entry.end, header.sample_count / header.sample_rate)
            return entry._replace(channel=channel, end=end)
    return entry
