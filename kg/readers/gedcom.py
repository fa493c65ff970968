"""GEDCOM family trees, as `parent` and `child`.

Only names and family links are read, so damage anywhere else does no harm.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import ansel

from kg.common import files
from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.readers.reading import Options, Reading, clean, read_bytes

_LINE = re.compile(r"(\d\d?)\s+(?:(@[^@]+@)\s*)?([A-Z_][A-Z0-9_]*)(?:\s+(.*))?")
_LINKS = ("HUSB", "WIFE", "CHIL", "FAMC")
_BROKEN = re.compile(rf"\b(?:{'|'.join(_LINKS)})\s+@|@\s*(?:INDI|FAM)\b", re.IGNORECASE)
_CHARSETS = {b"ANSEL": "gedcom", b"IBMPC": "cp437", b"MACINTOSH": "mac_roman"}


@dataclass
class _Record:
    line: int
    id: str | None
    kind: str
    names: list[dict[str, str]] = field(default_factory=list)
    links: list[tuple[str, str]] = field(default_factory=list)


def read_gedcom(path: Path, options: Options, reading: Reading) -> None:
    """People are keyed by record id. A family's children are those named from either end."""
    ansel.register()
    data = read_bytes(path, options)
    declared = re.search(rb"1 CHAR (\w+)", data)
    legacy = _CHARSETS.get(declared[1] if declared else b"", "cp1252")
    text = files.decode(data, path, options.encoding, legacy)
    records = list(_records(path, text, reading))
    # MyHeritage shows people by their married names.
    married = "1 SOUR MYHERITAGE" in text[:2000]
    if not any(record.kind == "TRLR" for record in records):
        raise InputError(f"{path}: has no closing `0 TRLR` line, so it may be cut short")

    prefix, people = reading.next_prefix("GEDCOM"), dict[str, str]()
    children = {record.id: set[str]() for record in records if record.kind == "FAM"}
    parents: dict[str, set[str]] = defaultdict(set)
    for person in (record for record in records if record.kind == "INDI"):
        # Nothing can point to a person with no id, but that person can point to a family.
        key = person.id or f"@line {person.line}@"
        if key in people:
            raise InputError(f"{path}:{person.line}: the id {key} is used twice")
        people[key] = prefix + clean(key.strip("@"))
        if name := _name(person, married):
            reading.labels[people[key]] = name
    for number, record in enumerate(records):
        for tag, pointer in record.links:
            if pointer not in (children if tag == "FAMC" else people):
                reading.counts["links to missing records dropped"] += 1
            elif tag == "FAMC" and record.kind == "INDI":
                children[pointer].add(people[record.id or f"@line {record.line}@"])
            elif tag != "FAMC" and record.kind == "FAM":
                family = record.id or f"{number}"
                members = children.setdefault(family, set()) if tag == "CHIL" else parents[family]
                members.add(people[pointer])
    for family, own in parents.items():
        for parent in own:
            for child in children.get(family, ()):
                reading.facts += [Fact(child, "parent", parent), Fact(parent, "child", child)]
    if "child = ^parent" not in reading.constraints:
        reading.constraints.append("child = ^parent")


def _records(path: Path, text: str, reading: Reading) -> Iterator[_Record]:
    record, under, families, stray = _Record(0, None, ""), "", set(), []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not (found := _LINE.fullmatch(line)):
            if _BROKEN.search(line) or (line and not record.kind):
                raise InputError(f"{path}:{number}: not a line of GEDCOM: {line[:60]!r}")
            if line.strip("\x1a"):
                stray.append(number)
            continue
        level, key, tag, value = int(found[1]), found[2], found[3], found[4] or ""
        if level == 0:
            if tag == "FAM" and key and key in families:
                raise InputError(f"{path}:{number}: the id {key} is used twice")
            families.add(key if tag == "FAM" else None)
            yield (record := _Record(number, key, tag))
        elif level == 1 and tag == "NAME":
            record.names.append({"NAME": value})
        elif level == 1 and tag in _LINKS and value != "@VOID@":
            record.links.append((tag, value))
        elif level == 2 and under == "NAME" and tag in ("CONC", "CONT"):
            record.names[-1]["NAME"] += value if tag == "CONC" else " " + value
        elif level == 2 and under == "NAME":
            record.names[-1].setdefault(tag, value)
        under = tag if level == 1 else under if level else ""
    if stray:
        reading.counts["lines that are not GEDCOM skipped"] += len(stray)
        log.warning(f"{path}:{stray[0]}: skipped, as a note's stray line or the like.")


def _name(person: _Record, married: bool) -> str:
    """The first name of no special type: given names, what follows the surname, the surname."""
    if not person.names:
        return ""
    name = next((each for each in person.names if "TYPE" not in each), person.names[0])
    given, surname, rest = [*name["NAME"].split("/", 2), "", ""][:3]
    surname = name.get("_MARNM", surname) if married else surname
    parts = [name.get(tag, "") for tag in ("GIVN", "SURN")]
    return clean(f"{given} {rest} {surname}") or clean(" ".join(parts))
