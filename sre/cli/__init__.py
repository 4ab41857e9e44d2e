"""The `sre` command. A command's module is imported on demand, to keep the start-up time low."""

import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from sre.cli.arguments import parse_arguments
from sre.errors import InputError, format_error
from sre.utils import signals


def execute_command(words: Sequence[str]) -> Any:
    """Run `sre WORDS...` and return the result of the command's `main`. Errors propagate."""
    arguments = parse_arguments(list(words))
    return importlib.import_module(f"sre.cli.{arguments.command}").main(arguments)


def main(words: Sequence[str] | None = None) -> int:
    """Run a command, print any error, and return the exit status. The default is `sys.argv`."""
    if words is None:  # the process's entry point
        atexit.register(gc.freeze)  # skip the garbage collection of all libraries' objects at exit
        words = sys.argv[1:]
    with signals.exit_on_interrupt("Interrupted. The same command resumes from here.\n"):
        try:
            execute_command(words)
        except (InputError, OSError, MemoryError) as error:
            print(f"sre: {format_error(error, channel_option='--channel ')}", file=sys.stderr)
            return 1
    return 0
