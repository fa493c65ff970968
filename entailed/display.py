"""Progress bars and tables in the terminal. Only the first of several processes shows any."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

Update = Callable[[int, int, str], None]
"""Takes the work done, the work in all, and a note."""
FIRST_SECONDS, LATER_SECONDS = 2.0, 15.0
"""Where there is no terminal: how soon a stage gets a line, and how soon another."""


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
    """Gives a maker of bars. A bar is shown from its first update until its work is done."""
    screen = console(stderr=True)
    with (_live_bars if screen.is_terminal or screen.is_jupyter else _lines)(screen) as make:
        yield make


@contextmanager
def _live_bars(screen: Console) -> Iterator[Callable[[str], Update]]:
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=screen,
        transient=True,
        refresh_per_second=4,
    )

    def make(label: str) -> Update:
        task = bars.add_task(label, visible=False, note="")
        return lambda done, total, note: bars.update(
            task, completed=done, total=total, note=note, visible=done < total
        )

    with bars:
        yield make


@contextmanager
def _lines(screen: Console) -> Iterator[Callable[[str], Update]]:
    """A thread prints them, so that a stage is heard from even during one long piece of work."""
    lines: dict[str, str] = {}
    due: dict[str, float] = {}
    printed: dict[str, str] = {}
    ended = threading.Event()

    def make(label: str) -> Update:
        def update(done: int, total: int, note: str) -> None:
            is_new = label not in due
            due.setdefault(label, time.monotonic() + FIRST_SECONDS)
            line = (
                f"{label}: {done}/{total} {note}".rstrip() if total > 1 or note else f"{label}..."
            )
            lines[label] = line if done < total else ""
            # A note is a result, such as a loss, so the first and the last are always shown.
            if note and (done == total or (done == 1 and is_new)):
                screen.print(line)
            if done >= total:
                del due[label]

        return update

    def tick() -> None:
        while not ended.wait(0.25):
            for label, moment in list(due.items()):
                if time.monotonic() >= moment and (line := lines.get(label)):
                    due[label] = time.monotonic() + LATER_SECONDS
                    if line != printed.get(label):
                        screen.print(line)
                    printed[label] = line

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield make
    finally:
        ended.set()
        ticker.join()


@contextmanager
def stage(update: Update) -> Iterator[None]:
    """Show a bar for work that cannot be counted."""
    update(0, 1, "")
    yield
    update(1, 1, "")


@contextmanager
def progress_bar(label: str) -> Iterator[Update]:
    with progress_bars() as make:
        yield make(label)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def span(interval: Sequence[float] | None) -> str:
    if interval is None:
        return "too few groups"
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def p_value(value: float | None) -> str:
    return "-" if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def points(difference: tuple[float, Sequence[float] | None, float | None]) -> str:
    """A difference of two accuracies, with its interval."""
    return f"{100 * difference[0]:+.1f} points ({span(difference[1])})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.0f} {unit}"
    return "a minute"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
