"""Text, JSON and table files: errors name the line, and outputs appear whole or not at all."""

import hashlib
import json
import os
import shutil
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from kg.errors import InputError

FORMAT = 1
PathLike = str | os.PathLike[str]


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line of a UTF-8 file with its number, without its line end."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line or not (line.isascii() or _is_unicode(line)):
                    raise InputError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8")
                yield number, line.removesuffix("\n")
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None


def _is_unicode(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def read_text(path: Path) -> str:
    try:
        if "\0" not in (text := path.read_text("utf-8-sig")):
            return text
    except (OSError, UnicodeError):
        pass
    return "".join(
        line + "\n" for _, line in read_lines(path)
    )  # This names the fault and its line.


def read_toml(path: Path, *, prose: bool = False) -> dict[str, Any]:
    """With `prose`, the text is for a tokenizer, to which what looks alike must be alike."""
    text = read_text(path)
    if prose:
        text = unicodedata.normalize("NFC", text)
        if "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            raise InputError(f"{path}:{line}: a no-break space; use a plain one, or write \\u00a0")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _parse_object(text: str, path: Path, line: int) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{line + error.lineno - 1}: not JSON: {error.msg}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path}:{line}: expected a JSON object")
    return value


def check_format(value: Mapping[str, Any], where: object) -> None:
    if value.get("format") != FORMAT:
        raise InputError(
            f"{where}: has format {value.get('format')!r}, and this version reads format "
            f"{FORMAT}; upgrade entailed if a newer version wrote it"
        )


def read_json(path: Path) -> dict[str, Any]:
    """One of our `.json` files, without its format number."""
    value = _parse_object(read_text(path), path, 1)
    check_format(value, path)
    del value["format"]
    return value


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
    stored = {"format": FORMAT, **value}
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
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None


def check_free(path: Path, force: bool, *, folder: bool = True) -> None:
    """Refuse an output that would replace something. Call it before the work, not after."""
    if not path.exists():
        return
    if path.is_dir() != folder:
        raise InputError(f"{path}: exists and is not a {'folder' if folder else 'file'}")
    if not force and (not folder or any(not _is_scrap(entry) for entry in path.iterdir())):
        raise InputError(f"{path}: already exists; choose another --out, or pass --force")


def _is_scrap(path: Path) -> bool:
    return path.name == ".lock" or (path.name.startswith(".") and path.suffix == ".partial")


def sweep(folder: Path) -> None:
    """Remove what killed writers left in a folder that the caller has locked."""
    for scrap in folder.glob(".*.partial"):
        remove(scrap)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stage = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield stage
        _flush(stage)
        stage.replace(path)
    finally:
        remove(stage)


@contextmanager
def staged_folder(path: Path, marker: str) -> Iterator[Path]:
    """A folder to fill, whose files land in `path` only if the block succeeds.

    Other files in an existing `path` are kept. There the `marker`, which readers open first,
    is removed first and lands last, so that a mix of old and new files never opens.
    """
    path = path.absolute()
    exists = path.is_dir()
    stage = (path if exists else path.parent) / f".{path.name}.{os.getpid()}.partial"
    remove(stage)
    stage.mkdir(parents=True)
    try:
        yield stage
        entries = sorted(stage.iterdir(), key=lambda entry: entry.name == marker)
        for entry in filter(Path.is_file, entries):
            _flush(entry)
        if not exists:
            stage.rename(path)
            return
        (path / marker).unlink(missing_ok=True)
        for entry in entries:
            remove(path / entry.name)
            entry.replace(path / entry.name)
    finally:
        remove(stage)
