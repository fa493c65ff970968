"""A sheet with a row per thing, in which each other column is a relation.

Every filled cell is a row's name or id, becomes a fact, or is counted with its reason.
"""

import re
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.readers import columns
from kg.readers.cells import Cell, blanks_in, numbers_are_ids, with_links_named, with_lists_split
from kg.readers.columns import cell, key
from kg.readers.layout import Sheet
from kg.readers.reading import Options, Reading, outline, split_list
from kg.readers.tables import Row, Table
from kg.readers.totals import find_totals
from kg.wikidata.terms import is_unknown

_ID = re.compile(r"\S*[\d:/]\S*")


def read_sheet(table: Table, sheet: Sheet, options: Options, reading: Reading) -> None:
    (line, titles), rows, name_at, _ = sheet
    columns.check_width(table, rows, len(titles))
    id_at = name_at if sheet.id_at is None else sheet.id_at
    totals = find_totals(rows, {id_at, name_at})
    reading.counts["rows of totals skipped"] += len(totals)
    reading.counts["rows of titles skipped"] += len(table.rows) - len(rows) - (table.header is None)
    rows = [row for row in rows if row[0] not in totals]
    beside = _label_columns(table, titles, rows)
    names = _things(table, rows, id_at, beside.get(name_at, name_at), sheet.id_at is not None)
    reading.add_things(names, table.name)
    reading.rows.update(names)
    things, start = _Things(table.where, names, options, reading), len(reading.facts)
    for title, places in _by_heading(titles):
        if places[1:] and (id_at in places or name_at in places):
            columns.column(table, sheet.header, [title])
        if places[0] in (name_at, id_at, *beside.values()):
            continue
        cells = [
            Cell(row[0], cell(table, row, id_at), text)
            for row in rows
            for at in places
            if (text := cell(table, row, at))
        ]
        if options.columns and key(title) not in map(key, options.columns):
            reading.counts["cells of other columns left out"] += len(cells)
        elif _numbers_the_rows(title, cells, len(rows)):
            reading.counts["row numbers skipped"] += len(cells)
        elif cells and columns.is_unnamed(title):
            raise InputError(f"{table.where}:{line}: column {places[0] + 1} has values but no name")
        elif cells:
            if places[1:]:
                log.info(f"{table.where}:{line}: the columns headed {title!r} are read as a list.")
            reading.subject_columns.setdefault(title.lower(), titles[name_at])
            reading.headings.setdefault(title.lower(), title)
            if title == "#":
                reading.relation_labels.setdefault(title, "number")
            at = places[0]
            labelled = rows if at in beside else ()
            labels = {cell(table, row, at): cell(table, row, beside[at]) for row in labelled}
            things.read_column(title, cells, labels)
    used = {entity for fact in reading.facts[start:] for entity in (fact.subject, fact.object)}
    reading.counts["rows with only a name"] += len(names.keys() - used)
    ids = f", with the ids in {titles[id_at]!r}" if id_at != name_at else ""
    log.info(
        f"{Path(table.name).name}: read as a row per thing, named by {titles[name_at]!r}{ids}."
    )


def _by_heading(titles: Sequence[str]) -> list[tuple[str, list[int]]]:
    """Each heading with the places of its columns. A heading that repeats has a list under it."""
    places: dict[object, list[int]] = defaultdict(list)
    for at, title in enumerate(titles):
        places[at if columns.is_unnamed(title) else key(title)].append(at)
    return [(titles[own[0]], own) for own in places.values()]


class _Things:
    """A sheet's rows, to which its cells may refer."""

    def __init__(
        self, where: str, names: Mapping[str, str], options: Options, reading: Reading
    ) -> None:
        self._where, self._names, self._options, self._reading = where, names, options, reading
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for entity, name in names.items():
            self._by_name[name].append(entity)
        self._outlines = {outline(name): name for name in self._by_name}
        self._all_ids = {entity: [entity] for entity in names}
        self._sure_ids = {entity: [entity] for entity in names if not entity.isdecimal()}

    def read_column(self, title: str, cells: list[Cell], labels: Mapping[str, str]) -> None:
        """`labels` are the names of the ids that the column holds, if another column has them."""
        relation, options, reading = title.lower(), self._options, self._reading
        is_plain, marks = relation in options.value_columns, options.split_cells.get(relation)
        titled = None if is_plain or labels else with_links_named(title, cells, self._by_name)
        if titled:
            reading.counts["links read as their titles"] += len(titled)
            cells = titled
        if marks:
            reading.split_cells.add(relation)
        if marks and not titled:
            parts = ((c, split_list(c.text, marks) or [c.text]) for c in cells)
            cells = [c._replace(text=part) for c, own in parts for part in own]
        if not is_plain:
            cells = self._without_blanks(cells)
        ids = {} if is_plain else self._ids_for(title, cells, bool(labels))
        if not (is_plain or marks or labels or titled):
            rows = ChainMap(self._by_name, ids)
            cells = self._without_blanks(with_lists_split(self._where, title, cells, rows))
        spelt: dict[str, str] = {}
        for line, subject, text in cells:
            where = f"{self._where}:{line}: the {relation} {text!r}"
            matches = {*self._by_name.get(text, ()), *ids.get(text, ())}
            if len(matches) > 1:
                raise InputError(
                    f"{where} could be {' or '.join(sorted(matches))}; write the id there"
                )
            if not (matches or is_plain):
                other = self._outlines.get(outline(text)) or spelt.setdefault(outline(text), text)
                if other != text:
                    raise InputError(
                        f"{where} looks like {other!r}; spell them alike, or more distinctly"
                    )
            # A value that is spelt like some row's id needs an id of its own.
            target = matches.pop() if matches else f"value:{text}" if text in self._names else text
            reading.labels.setdefault(target, labels.get(text) or text)
            reading.facts.append(Fact(subject, relation, target))

    def _without_blanks(self, cells: list[Cell]) -> list[Cell]:
        blanks = blanks_in(cells, ChainMap(self._by_name, self._all_ids))
        unknown = {each.text for each in cells if is_unknown(each.text)}
        for each in cells:
            if each.text in blanks:
                self._reading.counts[f"cells of {each.text!r} read as empty"] += 1
            elif each.text in unknown:
                self._reading.counts["unknown values dropped"] += 1
        return [each for each in cells if each.text not in blanks and each.text not in unknown]

    def _ids_for(self, title: str, cells: list[Cell], are_ids: bool) -> dict[str, list[str]]:
        """The ids by which this column's cells can refer to rows."""
        are_ids = are_ids or title.lower() in self._options.link_columns
        if are_ids or numbers_are_ids(self._where, title, cells, self._names):
            return self._all_ids
        return self._sure_ids


def _label_columns(table: Table, titles: Sequence[str], rows: Sequence[Row]) -> dict[int, int]:
    """By a column `x` of ids, the column `xLabel` of their names. A record label is none."""
    keys, found = list(map(key, titles)), {}
    for at, name in enumerate(keys):
        if name and name + "label" in keys:
            other = keys.index(name + "label")
            pairs = {(cell(table, r, at), label) for r in rows if (label := cell(table, r, other))}
            ids = {entity for entity, _ in pairs}
            is_joined = titles[other][-6] not in " _"
            are_ids = all(map(_ID.fullmatch, ids)) and len(ids) == len(pairs)
            is_wikidatas = all(re.fullmatch(r"[QP]\d+|https?://\S+", entity) for entity in ids)
            if table.ordered or is_wikidatas or (is_joined and are_ids):
                found[at] = other
    return found


def _numbers_the_rows(title: str, cells: Sequence[Cell], count: int) -> bool:
    texts = [each.text for each in cells]
    if columns.is_unnamed(title):
        return all(map(str.isdecimal, texts))
    return key(title) in ("index", "#") and any(
        texts == list(map(str, range(first, first + count))) for first in (0, 1)
    )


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
        # A row that repeats an id goes on with its thing, and need not name it again.
        if name and names.setdefault(entity, name) != name:
            raise InputError(
                f"{table.where}:{row[0]}: the id {entity} is {name!r} here, and {names[entity]!r} "
                f"from line {line} on; give each thing an id of its own, or pass another "
                "--id-column"
            )
        if cells != row[1] and not may_repeat:
            raise InputError(
                f"{table.where}:{row[0]}: {entity!r} also has line {line}; pass --id-column to "
                "tell namesakes apart, or give it the subject's column if both rows are one thing"
            )
    return {entity: names.get(entity, entity) for entity in first}
