"""Text, JSON and table files: errors name the line, and outputs appear whole or not at all."""

import hashlib
import json
import logging
import os
import re
import shutil
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from kg.common.errors import InputError, first_line, log
from kg.common.migrations import format_of, migrated

FORMAT = format_of("")
"""That of a checkpoint, and of the templates in a corpus."""
MAX_DEPTH = 50
_TOO_DEEP = "is nested too deeply"
PathLike = str | os.PathLike[str]


def decode(data: bytes, where: object, encoding: str | None = None, legacy: str = "cp1252") -> str:
    """By `encoding` or a byte-order mark; else as UTF-8; else, with a notice, as `legacy`."""
    from bs4.dammit import UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)
    if encoding:
        return _with_plain_line_ends(_decode_as(data, where, encoding))
    read = UnicodeDammit(data, user_encodings=["utf-8", legacy])
    is_legacy = not str(read.original_encoding).startswith("utf-")
    # UTF-8 with a stray byte would lose that letter, or have all its others garbled.
    if read.contains_replacement_characters or (
        is_legacy and not data.decode("utf-8", "ignore").isascii()
    ):
        _decode_as(data, where, "utf-8" if is_legacy else str(read.original_encoding))
    if data and is_legacy:
        log.warning(f"{where}: not UTF-8, so read as {read.original_encoding}.")
    return _with_plain_line_ends(read.unicode_markup or "")


def _decode_as(data: bytes, where: object, encoding: str) -> str:
    from bs4.dammit import EncodingDetector

    marked = EncodingDetector.strip_byte_order_mark(data)[1]
    own = encoding.removesuffix("-sig").replace("-", "")
    if marked and not marked.replace("-", "").startswith(own):
        raise InputError(f"{where}:1: is marked as {marked}, not {encoding}; leave out --encoding")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line = _with_plain_line_ends(before.decode(encoding, "ignore")).count("\n") + 1
        raise InputError(
            f"{where}:{line}: is not {encoding} text; mend the line, or pass another --encoding"
        ) from None


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None


def read_text(path: Path) -> str:
    with reading(path):
        return decode(path.read_bytes(), path)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, without its line end."""
    return enumerate(read_text(path).removesuffix("\n").split("\n"), 1)


def read_toml(path: Path, *, prose: bool = False) -> dict[str, Any]:
    """With `prose`, the text is for a tokenizer, to which what looks alike must be alike."""
    text = read_text(path)
    if prose:
        text = unicodedata.normalize("NFC", text)
        if "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            raise InputError(f"{path}:{line}: a no-break space; use a plain one, or write \\u00a0")
    try:
        check_depth(table := tomllib.loads(text))
        return table
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {first_line(error)}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None


def check_depth(value: dict[str, Any]) -> None:
    """So that no code that walks the value meets Python's own limit."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [v for values in inner for v in values if isinstance(v, dict | list)]):
            return
    raise RecursionError


def parse_json(text: str, path: Path, line: int, parse: Callable[[str], Any] = json.loads) -> Any:
    """`line` is where the text starts."""
    try:
        value = parse(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{line + error.lineno - 1}: not JSON: {error.msg}") from None
    except UnicodeError:
        raise InputError(f"{path}:{line}: holds half of a character (a lone surrogate)") from None
    except ValueError as error:
        raise InputError(f"{path}:{line}: {first_line(error)}") from None
    except RecursionError:
        raise InputError(f"{path}:{line}: {_TOO_DEEP}") from None
    return value


def _parse_object(text: str, path: Path, line: int) -> dict[str, Any]:
    value = parse_json(text, path, line)
    if not isinstance(value, dict):
        raise InputError(f"{path}:{line}: expected a JSON object")
    return value


def check_format(value: Mapping[str, Any], where: object) -> None:
    migrated("", dict(value), where)


def read_json(path: Path) -> dict[str, Any]:
    """One of our `.json` files, in today's format and without its format number."""
    return migrated(path.name, _parse_object(read_text(path), path, 1), path)


def read_jsonl(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        if line.strip():
            yield number, _parse_object(line, path, number)


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """The rows of one of our tables. Fields are never quoted: none holds a tab or a line end."""
    header, *lines = read_text(path).split("\n")
    if header.split("\t") != list(columns):
        raise InputError(f"{path}:1: expected the tab-separated header {', '.join(columns)}")
    width = len(columns)
    for number, line in enumerate(lines, 2):
        fields = line.split("\t")
        if len(fields) == width and "" not in fields:
            yield number, fields
        elif line:
            raise InputError(f"{path}:{number}: expected {width} fields, none empty")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\n".join(map("\t".join, chain([columns], rows))) + "\n")


def write_text(path: Path, text: str) -> None:
    with staged_file(path) as stage:
        stage.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    stored = {"format": format_of(path.name), **value}
    write_text(path, json.dumps(stored, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> int:
    """Stream rows to a file and return how many there were."""
    count, lines = 0, map(orjson.dumps, rows)
    with staged_file(path) as stage, stage.open("wb") as file:
        while batch := list(islice(lines, 1024)):
            chunk = b"\n".join(batch) + b"\n"
            # str.splitlines, which many readers use, also breaks at these three.
            for mark in "" if chunk.isascii() else "\x85\u2028\u2029":
                chunk = chunk.replace(mark.encode(), b"\\u%04x" % ord(mark))
            file.write(chunk)
            count += len(batch)
    return count


def digest(value: object) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def digest_file(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def sweep(folder: Path, name: str | None = None) -> None:
    """Remove what killed writers left: in a locked folder, or of one claimed output."""
    pattern = re.compile(rf"\.{re.escape(name) if name else '.*'}\.\d+\.partial")
    for scrap in folder.glob(".*.partial"):
        if pattern.fullmatch(scrap.name):
            remove(scrap)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _finish(path: Path, mode: int) -> None:
    """Flush a file, and give it a new file's `mode`: safetensors lets only the owner read."""
    if path.stat().st_mode & 0o777 == 0o600 != mode & 0o666:
        with suppress(OSError):  # Not every file system has modes.
            path.chmod(mode & 0o666)
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def writing(target: Callable[[Exception], Path]) -> Iterator[None]:
    """Name the file when a write fails, as on a full disk. Rust libraries raise their own types."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        found = re.search(r"os error (\d+)", str(error))
        number = int(found[1]) if found else getattr(error, "errno", None)
        if not number or ".partial" not in str(getattr(error, "filename", None) or ".partial"):
            raise
        raise OSError(number, os.strerror(number), str(target(error))) from None


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stage = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with writing(lambda _: path):
            stage.touch()
            mode = stage.stat().st_mode
            stage.unlink()
            yield stage
            _finish(stage, mode)
        stage.replace(path)
    finally:
        remove(stage)


def set_aside(marker: Path) -> Path:
    """Where a folder's marker waits while its other files are replaced."""
    return marker.with_name(f".{marker.name}.replaced")


@contextmanager
def staged_folder(path: Path, marker: str, old: Iterable[Path] = ()) -> Iterator[Path]:
    """A folder to fill, whose files land in `path` only if the block succeeds.

    Of the files in an existing `path`, the `old` ones go and the others are kept. The `marker`,
    which readers open first, goes first and lands last, so that a mix of old and new never opens.
    """
    given, path = path, path.absolute()
    exists = path.is_dir()
    stage = (path if exists else path.parent) / f".{path.name}.{os.getpid()}.partial"
    remove(stage)
    stage.mkdir(parents=True)

    def entries() -> list[Path]:
        return sorted(filter(Path.is_file, stage.rglob("*")), key=lambda e: e == stage / marker)

    def failed(error: Exception) -> Path:
        """safetensors removes what it began; any other writer leaves it as the newest file."""
        if type(error).__name__ == "SafetensorError":
            return given / "model.safetensors"
        last = max(entries(), key=lambda e: (e.stat().st_mtime_ns, e.stat().st_size), default=stage)
        return given / last.relative_to(stage)

    try:
        with writing(failed):
            yield stage
            for entry in entries():
                _finish(entry, stage.stat().st_mode)
        if not exists:
            stage.rename(path)
            return
        if (path / marker).exists():
            (path / marker).replace(set_aside(path / marker))
        for stale in old:
            stale.unlink(missing_ok=True)
        for entry in entries():
            (target := path / entry.relative_to(stage)).parent.mkdir(parents=True, exist_ok=True)
            entry.replace(target)
        set_aside(path / marker).unlink(missing_ok=True)
    finally:
        remove(stage)
