"""The errors that are reported to users. Their fields are formatted only on output."""

import errno
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from os import PathLike
from typing import Any

MAX_LISTED_ERRORS = 1000


class InputError(Exception):
    """Invalid input. The message gives the cause and the remedy; `str` adds the location.

    `line_numbers` are the invalid lines of `path`, from 1, and `line_text` is the first of them.
    """

    def __init__(
        self,
        message: str = "",
        path: str | PathLike[str] | None = None,
        line_numbers: Sequence[int] = (),
        line_text: str = "",
    ) -> None:
        super().__init__(message)
        self.message = message
        self.path = path
        self.line_numbers = list(line_numbers)
        self.line_text = line_text

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickle without __init__, whose parameters differ between subclasses.
        return type(self).__new__, (type(self), *self.args), vars(self)

    def __str__(self) -> str:
        return self.format_message()

    def format_message(self, channel_option: str = "") -> str:
        """Return the text. `channel_option` is how the caller's interface selects a channel."""
        if not self.line_numbers:
            return f"{self.path}: {self.message}" if self.path else str(self.message)
        first, *others = self.line_numbers
        excerpt = f" ('{self.line_text[:200]}')" if self.line_text else ""
        suffix = f" Also on lines {format_examples(others)}." if others else ""
        return f"{self.path}, line {first}{excerpt}: {self.message}{suffix}"


class InvalidTrialsError(InputError):
    """Trials with a missing or non-finite score, which `drop_invalid` would exclude."""


class OutputExistsError(InputError):
    """The output `path` holds an input or a file of another kind, and is not replaced."""


class AmbiguousColumnsError(InputError):
    """The `columns` of a list, as headings or numbers from 1, could all have the same `role`."""

    def __init__(
        self, path: PathLike[str], role: str, columns: Sequence[str | int], remedy: str
    ) -> None:
        super().__init__(remedy, path)
        self.role = role
        self.columns = list(columns)

    def format_message(self, channel_option: str = "") -> str:
        names = format_columns(self.columns)
        return f"{self.path}: ambiguous: {names} could be the {self.role}. {self.message}."


class UnreadableFileError(InputError):
    """Audio or features that cannot be decoded. The outermost reader sets `path`."""

    def format_message(self, channel_option: str = "") -> str:
        return f"Cannot read {self.path or 'the file'}: {self.message}"


class TruncatedFileError(UnreadableFileError):
    """A file that is incomplete or corrupt. `message` is the evidence."""

    def format_message(self, channel_option: str = "") -> str:
        return (
            f"Cannot read {self.path or 'the file'}: it is truncated or damaged ({self.message}). "
            "Copy or convert it again."
        )


class AmbiguousChannelError(UnreadableFileError):
    """Audio whose channels differ, where none is selected."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.channel_count = channel_count
        self.option = ""  # set where the files of one command have different channel options

    def format_message(self, channel_option: str = "") -> str:
        option = self.option or channel_option or "a Source whose channel is "
        return (
            f"Cannot read {self.path}: its {self.channel_count} channels differ, and they are "
            f"never mixed. Select the speaker's channel with {option}A or B."
        )


class CombinedError(InputError):
    """The `errors` of several recordings."""

    def __init__(self, errors: Iterable[InputError | str]) -> None:
        super().__init__()
        self.errors = [InputError(error) if isinstance(error, str) else error for error in errors]

    def format_message(self, channel_option: str = "") -> str:
        lines = list(dict.fromkeys(error.format_message(channel_option) for error in self.errors))
        count = len(lines)
        if count > MAX_LISTED_ERRORS:
            lines[MAX_LISTED_ERRORS:] = [f"and {count - MAX_LISTED_ERRORS:,} more."]
        if count > 1:
            lines.insert(0, f"{count:,} recordings cannot be read:")
        return "\n  ".join(lines)


def format_examples(items: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` items, separated by commas, and a count of the remainder."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def format_columns(columns: Iterable[str | int]) -> str:
    """Return headings and column numbers as text, such as "'score' and column 4"."""
    return " and ".join(
        f"'{column}'" if isinstance(column, str) else f"column {column}" for column in columns
    )


def build_unknown_name_error(kind: str, value: object, choices: Iterable[object]) -> InputError:
    """Return the error for a misspelt name, with the closest match and every valid choice."""
    names = [str(choice) for choice in choices]
    matches = get_close_matches(str(value), names, n=1)
    hint = f" Did you mean '{matches[0]}'?" if matches else ""
    return InputError(f"Unknown {kind} '{value}'.{hint} Valid choices: {', '.join(names)}.")


def format_error(error: Exception, channel_option: str = "") -> str:
    """Return a message with a remedy, for invalid input and for operating system errors.

    `channel_option` is the text that selects a channel when A or B follows, such as "--channel ".
    """
    if isinstance(error, InputError):
        return error.format_message(channel_option)
    if isinstance(error, MemoryError):
        return "Out of memory. Lower jobs, ubm.size or the ranks; finished work is kept."
    if not isinstance(error, OSError):
        return str(error)
    remedy = "Check the path, then repeat the command."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = (
            "Free some space (`sre store --clean`), then repeat the command; finished work is kept."
        )
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        remedy = "Check its permissions, or choose another directory (exp=DIR)."
    return f"{error.filename or 'A file'}: {error.strerror or error}. {remedy}"
