"""GEDCOM family trees, as `parent` and `child`."""

import codecs
import io
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ged4py.parser import GedcomReader

from kg.errors import InputError, first_line
from kg.graph import Fact
from kg.readers.reading import Options, Reading, clean, read_bytes


def read_gedcom(path: Path, options: Options, reading: Reading) -> None:
    """People are keyed by record id. A family's children are those named from either end."""
    data = read_bytes(path, options)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode("utf-8-sig")
        data = re.sub(rb"1 CHAR \S+", b"1 CHAR UTF-8", data, count=1)
    # The parser takes no blank line and no stray space. `numbers` keeps the lines' own numbers.
    lines = {n: line.strip() for n, line in enumerate(data.splitlines(), 1) if line.strip()}
    data, numbers = b"\n".join(lines.values()) + b"\n", [0, *lines, len(lines) + 1]
    try:
        people: list[Any]
        with GedcomReader(io.BytesIO(data), encoding=options.encoding) as reader:
            people, families = list(reader.records0("INDI")), list(reader.records0("FAM"))
            ended = any(True for _ in reader.records0("TRLR"))
    except Exception as error:  # The parser has no one class for what it cannot read.
        cause = re.sub(
            r"(?<=at line )\d+", lambda n: str(numbers[int(n[0])]), first_line(error), count=1
        )
        raise InputError(f"{path}: not readable GEDCOM: {cause}") from None
    if not ended:
        raise InputError(f"{path}: has no closing `0 TRLR` line, so it may be cut short")

    def bad(record: Any, cause: str) -> InputError:
        return InputError(f"{path}:{numbers[data.count(0x0A, 0, record.offset) + 1]}: {cause}")

    ids: dict[str, str] = {}
    for person in people:
        if not person.xref_id or person.xref_id in ids:
            raise bad(person, "this person's id is missing, or used twice")
        entity = ids[person.xref_id] = person.xref_id.strip("@")
        if person.sub_tags("NAME") and (name := clean(person.name.format())):
            reading.labels[entity] = name

    def members(family: Any, *tags: str) -> set[str]:
        links = [link for link in family.sub_tags(*tags, follow=False) if link.value != "@VOID@"]
        for link in links:
            if link.value not in ids:
                raise bad(link, f"{link.value} is not a person in this file")
        return {ids[link.value] for link in links}

    children = defaultdict(set)
    for person in people:
        for link in person.sub_tags("FAMC", follow=False):
            children[link.value].add(ids[person.xref_id or ""])
    for family in families:
        for parent in members(family, "HUSB", "WIFE"):
            for child in members(family, "CHIL") | children[family.xref_id]:
                reading.facts += [Fact(child, "parent", parent), Fact(parent, "child", child)]
    reading.constraints.append("child = ^parent")
