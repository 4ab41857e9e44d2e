"""The one tokeniser of lists: a file into normalised lines, and lines into fields."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

from sre.errors import InputError
from sre.io.pickles import build_pickle_error, is_pickle
from sre.utils import signals

if TYPE_CHECKING:
    import polars as pl

MAX_LIST_BYTES = 2**31
MAX_LINE_CHARACTERS = 100_000
NOT_TEXT_MESSAGE = (
    f"it holds NUL bytes or a line of over {MAX_LINE_CHARACTERS:,} characters. Give a list in "
    "plain text."
)
WHITESPACE = r"\s+"
FIRST_SEPARATOR = r"\s*[,;]\s*|\s+"
# Line endings, and invisible characters from editors and concatenated files.
REPLACEMENTS = {"\r\n": "\n", "\r": "\n", "\xa0": " ", "\ufeff": "", "\u200b": "", "\x1a": ""}
COMMENT = r'^[ \t]*(#|"#([^"]|"")*"[,;\t ]*$)'
SPREADSHEET_ERROR = r"^[ \t]*#(N/A|[A-Z/0]+[!?])"  # #N/A or #REF! is an invalid row, not a comment
SEPARATOR_HINT = re.compile(r"(?m)\Asep=.$")
# About a megabyte of complete lines. Splitting a whole file at once takes more memory.
LINE_BLOCK = re.compile(r"(?s)(.{0,1000000}[^\n]*)\n?")
# With whitespace as the separator, quotation marks count only if they enclose a whole field.
FIELD_TOKEN = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)')
# Quoted text, and numbers with a decimal comma.
NON_SEPARATOR_TEXT = re.compile(
    r'"[^"]*"|(?<=\s)[-+]?\d+,[\deE+-]+(?!\S)|^[-+]?\d+,[\deE+-]+(?=\s+\S)'
)


def read_lines(path: Path, nfc: bool = False) -> "tuple[pl.DataFrame, pl.DataFrame]":
    """Return (rows, comments), with the `number` and `text` of each non-empty line of `path`.

    With `nfc`, the text is converted to Unicode normal form C.
    """
    # polars is slow to import, and its SIGINT handler would defer Ctrl-C during blocking calls.
    with signals.preserve_handler():
        import polars as pl

    text = read_text(path)
    blocks = (block[1] for block in LINE_BLOCK.finditer(normalize("NFC", text) if nfc else text))
    lines = pl.concat([pl.Series([block]).str.split("\n")[0] for block in blocks], rechunk=False)
    if (lines.str.len_chars() > MAX_LINE_CHARACTERS).any():
        raise InputError(NOT_TEXT_MESSAGE, path)
    numbered = lines.to_frame("text").with_row_index("number", offset=1)
    numbered = numbered.filter(lines.str.contains(r'[^\s,;"]'))
    if "#" not in text:
        return numbered, numbered.clear()
    lines = numbered["text"]
    is_comment = lines.str.contains(COMMENT) & ~lines.str.contains(SPREADSHEET_ERROR)
    return numbered.filter(~is_comment), numbered.filter(is_comment)


def read_text(path: Path) -> str:
    """Return the text of a plain or gzipped file, with LF line endings."""
    data = bytearray()
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while len(data) <= MAX_LIST_BYTES and (chunk := stream.read(2**20)):
                data += chunk
        if len(data) > MAX_LIST_BYTES:
            raise InputError(f"it exceeds the limit of {MAX_LIST_BYTES:,} bytes. Split it.", path)
        if is_pickle(data):
            raise build_pickle_error(path, "table")
        text = data.decode(json.detect_encoding(data))  # UTF-8, UTF-16 or UTF-32
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"truncated or damaged gzip ({error}). Copy it again.", path) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("not UTF-8 text. Save it as UTF-8.", path, [line]) from error
    if "\0" in text:
        raise InputError(NOT_TEXT_MESSAGE, path)
    for old, new in REPLACEMENTS.items():
        text = text.replace(old, new) if old[0] in text else text  # a one-character search is fast
    return SEPARATOR_HINT.sub("", text) if text.startswith("sep=") else text


def find_separator(lines: list[str], width: int, inner_commas: bool) -> str:
    """Return what splits most `lines` into about `width` fields: tab, ";", "," or WHITESPACE."""
    lines = [NON_SEPARATOR_TEXT.sub("x", line) for line in lines]

    def is_majority(predicate: Callable[[str], object]) -> bool:
        return 2 * sum(bool(predicate(line)) for line in lines) > len(lines)

    # Tabs are whitespace, unless they alone split the line and a field is empty or has a space.
    tab_counts = {line.count("\t") for line in lines[len(lines) // 2 :]}
    has_constant_tabs = len(tab_counts) == 1 and min(tab_counts) >= max(width - 1, 1)
    if has_constant_tabs and is_majority(lambda line: "\t" in line):
        is_padded = is_majority(lambda line: "\t\t" in line.strip())
        has_spaces = is_majority(lambda line: " " in line.strip())
        # A line that fills every column, such as a header, shows that the gaps are empty fields.
        has_full_line = any(
            line.strip().count("\t") in tab_counts and "\t\t" not in line for line in lines
        )
        return WHITESPACE if is_padded and not (has_spaces or has_full_line) else "\t"
    if is_majority(lambda line: ";" in line):
        return ";"
    comma = re.compile(r"^\s*\S*\s*," if inner_commas else ",")
    return "," if is_majority(comma.search) else WHITESPACE


def split_lines(lines: "pl.Series", separator: str) -> "pl.Series":
    """Return the list of each line's fields, without padding and quotation marks.

    FIRST_SEPARATOR gives the first field and the unmodified remainder of the line.
    """
    if separator == FIRST_SEPARATOR:
        return lines.str.strip_chars().str.replace(separator, "\0").str.split("\0")
    if separator == WHITESPACE:
        delimiter = " "
        padding = r"[ \t]"
        irregular = r'["\t]|  '
        gap = f"{padding}+"
    else:
        delimiter = separator
        padding = rf"[^\S{separator}]"
        irregular = f'"|{padding}'
        gap = f"{padding}*{separator}{padding}*"
    is_padded = lines.str.starts_with(" ") | lines.str.ends_with(" ")
    if not (is_padded | lines.str.contains(irregular)).any():
        return lines.str.split(delimiter)
    quoted_rows = lines.str.contains('"', literal=True).arg_true()
    unquoted = ["\0".join(_split_quoted_line(line, separator)) for line in lines[quoted_rows]]
    lines = lines.str.replace_all(f"^{padding}+|{padding}+$", "").str.replace_all(gap, "\0")
    return lines.scatter(quoted_rows, unquoted).str.split("\0")


def _split_quoted_line(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        return [quoted.replace('""', '"') or bare for quoted, bare in FIELD_TOKEN.findall(line)]
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in fields]
