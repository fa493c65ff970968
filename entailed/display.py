"""Progress bars and tables in the terminal. Only the first of several processes shows any."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

Update = Callable[[int, int, str], None]
"""Takes the work done, the work in all, and a note."""
_LINE_SECONDS = 30


def is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


def console(*, stderr: bool = False) -> Console:
    # Names are text: brackets and colons in them are not markup.
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False, quiet=not is_main())
    if not made.is_terminal:
        made.width = 160
    return made


def say(text: str, *, stderr: bool = False) -> None:
    console(stderr=stderr).print(text, soft_wrap=True)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the others figures."""
    table = Table(box=box.SIMPLE_HEAD)
    for at, column in enumerate(columns):
        table.add_column(column, justify="left" if at < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


@contextmanager
def progress_bars() -> Iterator[Callable[[str], Update]]:
    """Gives a maker of bars. Where there is no terminal, a bar is a line now and then."""
    screen = console(stderr=True)
    live = screen.is_terminal or screen.is_jupyter
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=screen,
        transient=True,
        disable=not live,
        refresh_per_second=4,
    )

    def make(label: str) -> Update:
        task, shown = bars.add_task(label, visible=False, note=""), time.monotonic()

        def update(done: int, total: int, note: str) -> None:
            nonlocal shown
            bars.update(task, completed=done, total=total, note=note, visible=done < total)
            is_due = time.monotonic() - shown > _LINE_SECONDS or (note and done in (1, total))
            if not live and is_due:
                shown = time.monotonic()
                screen.print(f"{label}: {done}/{total} {note}")

        return update

    if live:
        with bars:
            yield make
    else:
        yield make


@contextmanager
def progress_bar(label: str) -> Iterator[Update]:
    with progress_bars() as make:
        yield make(label)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def span(interval: Sequence[float]) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.0f} {unit}"
    return "a minute"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
