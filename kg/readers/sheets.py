"""A sheet with a row per thing, in which each other column is a relation."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.readers import columns
from kg.readers.columns import cell, key
from kg.readers.layout import Sheet
from kg.readers.reading import LIST_MARKS, Options, Reading, outline, split_list
from kg.readers.tables import Row, Table
from kg.wikidata.terms import is_unknown

_TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?( \w+)?:?|sum:?|average:?|count:?", re.IGNORECASE)


def read_sheet(table: Table, sheet: Sheet, options: Options, reading: Reading) -> None:
    header, rows, name_at, _ = sheet
    columns.check_width(table, rows, len(header[1]))
    keys, has_ids = list(map(key, header[1])), sheet.id_at is not None
    id_at = name_at if sheet.id_at is None else sheet.id_at
    ids = f", with the ids in {header[1][id_at]!r}" if id_at != name_at else ""
    log.info(
        f"{Path(table.name).name}: read as a row per thing, named by {header[1][name_at]!r}{ids}."
    )

    def beside(at: int) -> int:
        """The column `xLabel`, which names the ids of `x`; or else `x` itself."""
        return keys.index(keys[at] + "label") if keys[at] and keys[at] + "label" in keys else at

    rows = _without_totals(table, rows, {id_at, name_at}, reading)
    names = _things(table, rows, id_at, beside(name_at), has_ids)
    reading.add_things(names, table.name)
    by_name = defaultdict(list)
    for entity, name in names.items():
        by_name[name].append(entity)
    outlines = {outline(name): name for name in by_name}
    skipped = {name_at, id_at, *(beside(at) for at in range(len(keys)) if beside(at) != at)}
    for at, title in enumerate(header[1]):
        if at in skipped or (options.columns and keys[at] not in map(key, options.columns)):
            continue
        filled = [(row, text) for row in rows if (text := cell(table, row, at))]
        if (marks := options.split_cells.get(title.lower())) is not None:
            filled = [(row, part) for row, text in filled for part in split_list(text, marks)]
            reading.split_cells.add(title.lower())
        unnamed = columns.is_unnamed(title)
        if not filled or ((unnamed or keys[at] in ("index", "#")) and _all_numbers(filled)):
            continue
        if unnamed:
            raise InputError(f"{table.where}:{header[0]}: column {at + 1} has values but no name")
        columns.column(table, header, [title])
        relation, values = title.lower(), {text for _, text in filled}
        reading.from_columns.add(relation)
        reading.subject_columns.setdefault(relation, header[1][name_at])
        if marks is None and (listed := _first_list(filled, values - by_name.keys())):
            log.warning(
                f"{table.where}:{listed[0][0]}: {listed[1]!r} is read as one {relation}; if it is "
                f"several, pass --split-cells {shlex.quote(title)}"
            )
        # A floor number may equal an id by chance. A column of links is mostly ids and names.
        links = 2 * sum(text in names or text in by_name for text in values) > len(values)
        spelt = dict(outlines)
        for row, text in filled:
            if is_unknown(text):
                reading.counts["unknown values dropped"] += 1
                continue
            matches = {*by_name.get(text, ()), *([text] if links and text in names else [])}
            if len(matches) > 1:
                raise InputError(
                    f"{table.where}:{row[0]}: the {relation} {text!r} could be "
                    f"{' or '.join(sorted(matches))}; write the id there"
                )
            if not matches and (other := spelt.setdefault(outline(text), text)) != text:
                raise InputError(
                    f"{table.where}:{row[0]}: the {relation} {text!r} looks like {other!r}; "
                    "spell them alike, or more distinctly"
                )
            is_id = beside(at) != at or not has_ids
            target = (
                matches.pop()
                if matches
                else text
                if is_id or text not in names
                else f"{relation}:{text}"
            )
            label = cell(table, row, beside(at)) if beside(at) != at and not marks else ""
            reading.labels.setdefault(target, label or text)
            reading.facts.append(Fact(cell(table, row, id_at), relation, target))


def _without_totals(
    table: Table, rows: Sequence[Row], naming: Collection[int], reading: Reading
) -> list[Row]:
    """A row named Total sums the others, unless it has other words or something links to it."""
    kept = []
    for row in rows:
        words = [(at, text) for at, text in enumerate(row[1]) if any(map(str.isalpha, text))]
        if len(words) == 1 and _TOTAL.fullmatch(word := words[0][1]):
            unnamed = all(cell(table, row, at) in ("", word) for at in naming)
            others = (cells for _, cells in rows if cells is not row[1])
            linked = (word == text for c in others for at, text in enumerate(c) if at not in naming)
            if unnamed and not any(linked):
                log.warning(f"{table.where}:{row[0]}: skipped as a row of totals: {word!r}")
                reading.counts["rows of totals skipped"] += 1
                continue
        kept.append(row)
    return kept


def _first_list(
    filled: Sequence[tuple[Row, str]], values: Collection[str]
) -> tuple[Row, str] | None:
    """A cell with a part that is also a whole cell. `Lee, Ann` has none."""
    for row, text in filled:
        parts = split_list(text, LIST_MARKS) if text in values else []
        if len(parts) > 1 and any(part in values and not part.isdecimal() for part in parts):
            return row, text
    return None


def _all_numbers(filled: Sequence[tuple[Row, str]]) -> bool:
    return all(text.isdecimal() for _, text in filled)


def _things(
    table: Table, rows: Sequence[Row], id_at: int, name_at: int, may_repeat: bool
) -> Mapping[str, str]:
    """Id to name. Without an id column, two rows of one name could be one thing or two."""
    names: dict[str, str] = {}
    first: dict[str, Row] = {}
    for row in rows:
        entity, name = cell(table, row, id_at), cell(table, row, name_at)
        if not entity:
            raise InputError(
                f"{table.where}:{row[0]}: the {'id' if may_repeat else 'subject'} is empty"
            )
        line, cells = first.setdefault(entity, row)
        if names.setdefault(entity, name or entity) != (name or entity):
            raise InputError(
                f"{table.where}:{row[0]}: {entity} is {names[entity]!r} on line {line}"
            )
        if cells != row[1] and not may_repeat:
            raise InputError(
                f"{table.where}:{row[0]}: {entity!r} also has line {line}; pass --id-column to "
                "tell namesakes apart, or give it the subject's column if both rows are one thing"
            )
    return names
