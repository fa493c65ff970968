"""The rule for every output: it never replaces an input, and `--force` replaces only our work."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from kg.common import files
from kg.common.errors import InputError


@dataclass(frozen=True)
class Folder:
    """A kind of folder that we write."""

    marker: str
    """The `.json` of ours that shows whose the other files are."""
    names: Collection[str]
    """The other files, as glob patterns."""
    written: Callable[[Path], Iterable[str]] | None = None
    """The files that an earlier command wrote there, where those need not be `names`."""

    def _found(self, path: Path, patterns: Iterable[str]) -> set[Path]:
        return {found for name in (self.marker, *patterns) for found in path.glob(name)}

    def ours(self, path: Path) -> set[Path]:
        if not (is_marker(path / self.marker) or is_marker(files.set_aside(path / self.marker))):
            return set()
        return self._found(path, self.written(path) if self.written else self.names)

    def check(self, path: files.PathLike, force: bool, inputs: Iterable[object] = ()) -> None:
        """Call it before the work too. Inputs that are not paths are passed over."""
        if not (path := Path(path)).exists():
            return
        if not path.is_dir():
            raise InputError(f"{path}: exists and is not a folder")
        if not force and not all(map(_is_scrap, path.iterdir())):
            raise _exists(path)
        ours = self.ours(path)
        check_inputs(replaced := ours | self._found(path, self.names), inputs)
        if others := replaced - ours:
            raise _not_ours(min(others))

    def cleared(self, path: Path) -> Path:
        """A stage's folder inside a run, less what an unfinished attempt left of its files."""
        for found in self._found(path, self.names):
            found.unlink()
        return path

    @contextmanager
    def writing(self, path: files.PathLike, force: bool) -> Iterator[Path]:
        """A folder to fill, whose files replace the earlier command's if the block succeeds."""
        with claimed(path := Path(path)):
            self.check(path, force)
            with self.replacing(path) as stage:
                yield stage

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """As `writing`, for a caller that has checked and locked the folder."""
        ours = self.ours(path)
        with files.staged_folder(path, self.marker, ours) as stage:
            yield stage
            landing = (path / each.relative_to(stage) for each in stage.rglob("*"))
            if others := {each for each in landing if each.is_file()} - ours:
                raise _not_ours(min(others))


def is_marker(path: Path) -> bool:
    """By its start alone, so that a damaged one still counts."""
    return re.match(rb'\s*\{\s*"format":\s*\d', _start(path)) is not None


def check_file(path: Path, force: bool, ours: bytes, inputs: Iterable[object] = ()) -> None:
    """`ours` is a pattern that the start of a file holds if we wrote it."""
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path}: exists and is not a file")
    if not force:
        raise _exists(path)
    check_inputs([path], inputs)
    if (start := _start(path)) and not re.search(ours, start):
        raise _not_ours(path)


def check_inputs(replaced: Collection[Path], inputs: Iterable[object]) -> None:
    """A folder as input stands for the files in it that a command of ours reads."""
    given = [Path(each) for each in inputs if isinstance(each, str | PathLike)]
    for source in filter(Path.exists, given):
        for path in filter(Path.exists, sorted(replaced)):
            in_use = source.is_dir() and path.parent.samefile(source) and path.name not in _RESULTS
            if in_use or path.samefile(source):
                raise InputError(f"{path}: is an input of this command; choose another --out")


_RESULTS = ("metrics.json", "queries.jsonl", "report.html", "results.csv")


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(1 << 16)


def _exists(path: Path) -> InputError:
    return InputError(f"{path}: already exists; choose another --out, or pass --force")


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path}: already exists, and --force replaces only what this command wrote before; "
        "choose another --out, or remove it"
    )


def _is_scrap(path: Path) -> bool:
    return path.name == ".lock" or (path.name.startswith(".") and path.suffix == ".partial")


@contextmanager
def _holding(lock_file: Path, what: Path) -> Iterator[None]:
    """The system lets go if this process dies."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{what}: another command is working on it") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other commands out of a folder, and remove what killed ones left in it."""
    with _holding(folder / ".lock", folder):
        files.sweep(folder)
        yield


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other commands from one output while it is written, and leave no trace of that."""
    absolute = path.absolute()
    lock_file = absolute / ".lock" if path.is_dir() else absolute.with_name(f".{path.name}.lock")
    with _holding(lock_file, path):
        try:
            for folder in (absolute.parent, absolute):
                files.sweep(folder, absolute.name)
            yield
        finally:
            with suppress(PermissionError):  # Windows removes it on release.
                lock_file.unlink(missing_ok=True)
