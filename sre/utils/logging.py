"""Messages and progress bars. They go to standard error, so that results can be piped."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from sre.utils.arrays import Mapper

log = logging.getLogger("sre")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_progress = Progress(
    *Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True
)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage(), style="red" if record.levelno > logging.INFO else None)


_console_handler = _ConsoleHandler()


def start_logging(verbose: bool = False) -> None:
    """Log stages to the console. Steps and iterations go only to run.log, unless `verbose`."""
    log.setLevel(logging.DEBUG)
    log.propagate = False
    _console_handler.setLevel(logging.DEBUG if verbose else logging.INFO)
    log.addHandler(_console_handler)


def track_progress[Item](items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
    """Yield `items` under a progress bar, which may nest inside another."""
    if not console.is_terminal:
        yield from items
        return
    _progress.start()
    task_id = _progress.add_task(escape(label), total=total)
    try:
        for item in items:
            yield item
            _progress.advance(task_id)
    finally:
        _progress.remove_task(task_id)
        if not _progress.tasks:
            _progress.stop()


def map_with_progress[Item, Result](
    mapper: Mapper, function: Callable[[Item], Result], items: Sequence[Item], label: str
) -> Iterator[Result]:
    return track_progress(mapper(function, items), label, len(items))
