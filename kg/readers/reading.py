"""What every reader is given, and what it gives back."""

import codecs
import gzip
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kg.errors import InputError, first_line, log
from kg.graph import Fact

MAX_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Options:
    columns: Sequence[str] = ()
    subject_column: str | None = None
    id_column: str | None = None
    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    max_bytes: int = MAX_BYTES

    def check_size(self, size: int, path: Path) -> None:
        if size > self.max_bytes:
            raise InputError(f"{path}: unpacks to over {self.max_bytes:,} bytes; raise --max-bytes")


@dataclass
class Reading:
    facts: list[Fact] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """What was dropped or mended, for the summary."""
    first_seen: dict[str, str] = field(default_factory=dict)
    """The file and line where a table first names each relation."""
    from_columns: set[str] = field(default_factory=set)
    """Relations that are a sheet's column names, whose case means nothing."""
    constraints: list[str] = field(default_factory=list)
    """What the source itself guarantees. They apply unless the user gives constraints or a map."""

    def add_labels(self, labels: dict[str, str], where: str) -> None:
        if self.facts and not any(s in labels or o in labels for s, _, o in self.facts):
            raise InputError(f"{where}: labels none of the entities; its columns are id and label")
        self.labels.update(labels)


def clean(text: str) -> str:
    """One spelling for text that looks the same: NFC, with single plain spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.split())


def outline(text: str) -> str:
    """What is left of a text when the usual slips of typing are taken out."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".") if len(text) > 1 else text


def read_bytes(path: Path, options: Options) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            chunks, size = [], 0
            while chunk := stream.read(1 << 24):
                chunks.append(chunk)
                options.check_size(size := size + len(chunk), path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: damaged gzip file: {first_line(error)}") from None
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None
    return b"".join(chunks)


def read_text(path: Path, options: Options) -> str:
    """By --encoding or a byte-order mark; else as UTF-8; else, with a warning, as Windows-1252."""
    from bs4.dammit import UnicodeDammit

    data = read_bytes(path, options)
    try:
        wanted = [codecs.lookup(options.encoding).name] if options.encoding else []
    except LookupError:
        raise InputError(f"--encoding {options.encoding}: no such encoding") from None
    decoded = UnicodeDammit(data, wanted, user_encodings=["utf-8", "cp1252"])
    text, used = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    expected = used in wanted if wanted else used.startswith(("utf-", "cp1252"))
    if data and (not expected or decoded.contains_replacement_characters):
        raise InputError(f"{path}: not {options.encoding or 'UTF-8'} text; name its --encoding")
    if used == "cp1252" and not wanted:
        log.warning(f"{path}: not UTF-8, so read as Windows-1252; --encoding names another.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}:{line}: holds a NUL; if it is UTF-16, pass --encoding utf-16-le")
    return text
