"""Whether a table holds triples or a row per thing, and which column names the things."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from kg.common.errors import InputError
from kg.readers import columns
from kg.readers.columns import HEADER_WITHIN, TRIPLE, filled, key, words_of
from kg.readers.reading import Options
from kg.readers.tables import Row, Table
from kg.readers.totals import find_totals

_OF_RELATIONS = {*TRIPLE[1], "attribute", "edge", "link", "verb"}
_OF_IDS = {"id", "#", "no", "nr", "number", "index", "key", "code", "ref", "sku", "isbn"}
_OF_IDS |= {"barcode", "ean", "upc", "gtin", "uuid", "guid", "identifier", "serial"}
_OF_NAMES = {"name", "title", "label"}
_PARTS_OF_NAMES = {"firstname", "lastname", "givenname", "familyname", "middlename", "surname"}
_RELATION = re.compile(
    r"P\d+|[a-z]+(?:[_:][a-z]+|[A-Z][a-z]+)+"
    r"|(?i:(?:is|has)[ _].+|.+[ _](?:of|in|to|by|at|for|with))"
)
_QUANTITY = re.compile(r"[\W_]*\d")


class Sheet(NamedTuple):
    """A table with a row per thing."""

    header: Row
    rows: list[Row]
    name_at: int
    id_at: int | None
    """A column of ids, which tells namesakes apart and states no fact."""


def find_sheet(table: Table, options: Options) -> Sheet | None:
    """The table as the options name its columns, or else as it shows them. None for triples."""
    if options.subject_column or options.id_column:
        return _as_named(table, options)
    if options.columns or columns.holds_triples(table) or not (found := _top(table)):
        return None
    header, rows = found
    places = [at for at, title in enumerate(header[1]) if not columns.is_unnamed(title)]
    if len(places) < 2 or not _is_sheet(table, header, rows, places):
        return None
    return _with_subject(table, header, rows, places)


def _as_named(table: Table, options: Options) -> Sheet:
    wanted = options.named_columns
    if not (found := columns.find_header(table, columns.has_roles([(name,) for name in wanted]))):
        raise columns.no_such_column(table, wanted)
    header, rows = found
    id_at = columns.column(table, header, [options.id_column]) if options.id_column else None
    if options.subject_column:
        return Sheet(header, rows, columns.column(table, header, wanted[:1]), id_at)
    assert id_at is not None
    name_at = _name_column(table, header, rows, id_at, is_only_id=True)
    return Sheet(header, rows, id_at if name_at is None else name_at, id_at)


def _top(table: Table) -> tuple[Row, list[Row]] | None:
    """The row that would be the header, below any title, and the rows under it."""
    if table.header is not None:
        return ((1, table.header), table.rows) if table.rows else None
    widths = [sum(map(bool, cells)) for _, cells in table.rows[:HEADER_WITHIN]]
    for at, width in enumerate(widths):
        extent = max(place for place, text in enumerate(table.rows[at][1]) if text) + 1
        wider = sum(other > extent for other in widths[at + 1 :])
        if width > 2 or (width == 2 and 2 * wider < len(widths) - at - 1):
            header = table.rows[at]
            rows = [row for row in table.rows[at + 1 :] if row[1] != header[1]]
            return (header, rows) if rows else None
    return None


def _is_sheet(table: Table, header: Row, rows: Sequence[Row], places: Sequence[int]) -> bool:
    """False leaves the table to the reader of triples, which has refusals of its own."""
    if table.header is None and len(places) == 4 and columns.is_index([header, *rows], places[0]):
        return False
    titles, below = [header[1][at] for at in places], [filled(rows, at) for at in places]
    keys = list(map(key, titles))
    if keys[0] in TRIPLE[0] and any(name in (*TRIPLE[1], *TRIPLE[2]) for name in keys):
        return False
    is_header = table.header is not None or _is_header(titles, below)
    if len(places) != 3:
        if not is_header and _are_titles(titles, below):
            raise InputError(
                f"{table.where}:{header[0]}: is this a header? If each row under it is one thing, "
                f"pass --subject-column {shlex.quote(titles[0])}; for triples, pass --columns"
            )
        return is_header
    if table.header is None and _is_fact(titles, below):
        return False
    is_unique = _first_repeat(rows, places[0]) is None
    is_crossed = titles[0] in below[2] or titles[2] in below[0]
    is_doubtful = is_crossed or not _are_titles(titles, below) or _are_relations(keys[1], below[1])
    is_doubtful = is_doubtful or (table.header is None and _is_styled_as_fact(titles, below[1]))
    if is_header and (_are_quantities(below[1]) or not is_doubtful):
        return True
    if is_header or (is_unique and not is_crossed):
        named = shlex.quote(",".join(titles))
        raise InputError(
            f"{table.where}:{header[0]}: this could be triples, or a row per thing. If this row is "
            f"a header, pass --subject-column {shlex.quote(titles[0])} for things, or --columns "
            f"{named} for triples; if it is a fact, pass --columns "
            f"{','.join(str(at + 1) for at in places)}"
        )
    return False


def _is_fact(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the first of three columns' rows is surely a triple like the others."""
    if _are_quantities(below[1]):
        # Relations have numbers for names only where entities do, or in a graph that links up.
        is_coded = all(any(map(str.isdigit, text)) for text in (first[0], first[2]))
        is_linked = len({first[0], *below[0], first[2], *below[2]}) <= len(below[0]) + 1
        repeats = len({first[0], *below[0]}) <= len(below[0])
        return bool(_QUANTITY.match(first[1])) and (is_coded or is_linked or repeats)
    if not _are_titles(first, below) or re.fullmatch(r"P\d+", first[1]):
        return True
    return _is_styled_as_fact(first, below[1]) and key(first[0]) not in _OF_NAMES


def _is_styled_as_fact(first: Sequence[str], middles: Sequence[str]) -> bool:
    """A header is written in one style, and a fact is not: Ann, parent, Bob."""
    subject, relation, target = map(_style, first)
    stands_out = relation != subject and (relation != target or not first[1][0].isupper())
    return stands_out and (relation in map(_style, middles) or _are_relations("", middles))


def _are_relations(title: str, cells: Sequence[str]) -> bool:
    """Whether a column's name, or the spelling of most of its cells, is that of relations."""
    some = cells[:200]
    is_named = title.removesuffix("type").removesuffix("name") in _OF_RELATIONS
    return is_named or 2 * sum(bool(_RELATION.fullmatch(text)) for text in some) > len(some)


def _style(text: str) -> tuple[bool, bool]:
    """Whether it starts with a capital, and whether it is a constant such as ACTED_IN."""
    return text[0].isupper(), text.isupper() and len(text) > 4


def _are_titles(titles: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row could head its columns: it has words, not ids, and they stand only there."""
    words = [text for text in titles if re.search(r"[^\W\d]{2}|^#$|[^\0-\u2e7f]", text)]
    return (
        2 * len(words) > len(titles)
        and not any(re.search(r"\d|://|^[/<]|\w:\w", text) for text in titles[:1])
        and not any(title in cells for title, cells in zip(titles, below, strict=True))
    )


def _is_header(titles: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row surely heads its columns: a word stands over figures, or all are nouns."""
    if not _are_titles(titles, below):
        return False
    pairs = zip(titles, below, strict=True)
    if any(not any(map(str.isdigit, title)) and _are_figures(cells) for title, cells in pairs):
        return True
    if words_of(titles[0])[-1] in (*_OF_NAMES, *_OF_IDS):
        return True
    return _is_noun(titles[0]) and 4 * sum(map(_is_noun, titles)) >= 3 * len(titles)


def _is_noun(title: str) -> bool:
    """Whether it is made of common English words, as `Date of birth` is and `Bob` is not."""
    import lemminflect
    from faker.providers.person.en_US import Provider

    parts = [lemminflect.getAllLemmas(word) for word in words_of(title)]
    is_common = any("NOUN" in each for each in parts) or (len(parts) > 1 and bool(parts[0]))
    return is_common and title.split()[0] not in Provider.first_names


def _are_quantities(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_QUANTITY.match(text)) for text in cells[:200]) > len(cells[:200])


def _are_figures(cells: Sequence[str]) -> bool:
    """Numbers, dates, prices or codes."""
    figures = [text for text in cells[:200] if 3 * sum(map(str.isdigit, text)) >= len(text)]
    return 2 * len(figures) > len(cells[:200])


def _first_repeat(rows: Sequence[Row], at: int) -> tuple[Row, Row] | None:
    """Two different rows with one text in this column."""
    seen: dict[str, Row] = {}
    for row in rows:
        if (
            any(name := row[1][at : at + 1])
            and (first := seen.setdefault(name[0], row))[1] != row[1]
        ):
            return first, row
    return None


def _with_subject(table: Table, header: Row, rows: list[Row], places: Sequence[int]) -> Sheet:
    """The first column names the things, unless it holds their ids and another their names."""
    first, title = places[0], header[1][places[0]]
    totals = find_totals(rows, {first})
    every, rows = rows, [row for row in rows if row[0] not in totals]
    if repeat := _first_repeat(rows, first):
        (line, _), (again, cells) = repeat
        full = (at for at in places if len(filled(rows, at)) == len(rows))
        other = next((header[1][at] for at in full if not _first_repeat(rows, at)), None)
        raise InputError(
            f"{table.where}:{again}: the first column has {cells[first]!r} here and on line "
            f"{line}, so it does not name each row once. Pass --subject-column with the column "
            f"that does{f', such as {other!r}' if other else ''}, and --id-column if names "
            "repeat; for triples, pass --columns"
        )
    words = words_of(title)
    is_counter = len(rows) > 1 and columns.is_index(rows, first)
    are_codes = all(re.fullmatch(r"\d{9,}", text) for text in filled(rows, first))
    is_only_id = is_counter or are_codes or (len(words) == 1 and words[0] in _OF_IDS)
    is_id = is_only_id or words[-1] in _OF_IDS or _are_figures(filled(rows, first))
    if not is_id or (name_at := _name_column(table, header, rows, first, is_only_id)) is None:
        return Sheet(header, every, first, None)
    # A code that nothing depends on, such as a product's, is worth a fact of its own.
    ids = set() if is_counter else set(filled(rows, first))
    is_cited = any(not ids.isdisjoint(filled(rows, at)) for at in places[1:])
    is_needed = words == ["id"] or is_cited or _first_repeat(rows, name_at) is not None
    return Sheet(header, every, name_at, first if is_needed else None)


def _name_column(
    table: Table, header: Row, rows: Sequence[Row], id_at: int, is_only_id: bool
) -> int | None:
    """The names that go with a column of ids, such as `Room` with `Room No`, if there are any."""
    titles = header[1]
    others = [at for at, title in enumerate(titles) if at != id_at and title]
    kind = "".join(words_of(titles[id_at])[:-1])
    own = {*_OF_NAMES, "fullname", kind, *(kind + word for word in _OF_NAMES)}
    if named := [at for at in others if key(titles[at]) in own]:
        return named[0]
    if not is_only_id or not others or _are_figures(names := filled(rows, others[0])):
        return None
    is_part = key(titles[others[0]]) in _PARTS_OF_NAMES
    if is_part or len(names) < len(rows) or 4 * len(set(names)) < 3 * len(names):
        raise InputError(
            f"{table.where}:{header[0]}: {titles[id_at]!r} holds ids, and no column clearly holds "
            "the names; pass --subject-column with the one that does"
        )
    return others[0]
