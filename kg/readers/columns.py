"""Finding a table's header and columns, and reading it as triples or as labels."""

import re
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from kg.common.errors import InputError, log, unknown
from kg.graph import Fact, as_fact
from kg.readers.reading import Reading, clean
from kg.readers.tables import Row, Table
from kg.wikidata.terms import UNKNOWN

Roles = Sequence[Sequence[str]]
"""For each wanted column, the names that it may have; the first that is present wins."""

TRIPLE = (
    ("subject", "head", "source", "from", "entity1", "s"),
    ("relation", "predicate", "relationship", "property", "rel", "p"),
    ("object", "tail", "target", "to", "entity2", "o"),
)
_LAYOUTS = (
    (":startid", ":type", ":endid"),  # Neo4j's import files
    ("start", "type", "end"),  # Neo4j's exports, through APOC
    ("node1", "label", "node2"),  # KGTK
    ("source", "metaedge", "target"),  # Hetionet
)
"""Headers that name the three columns together, in words that alone would mean little."""
LABEL = (("id", "qid", "entity", "item", ":id"), ("label", "name", "itemlabel", "entitylabel"))
RELATION_LABEL = (
    ("id", "pid", "relation", "property", "predicate"),
    ("label", "name", "propertylabel", "relationlabel"),
)
_NEO4J = re.compile(r".*(:(?:startid|endid|type|id))(?:\((.*)\))?(?:\{.*\})?")
HEADER_WITHIN = 30


def key(name: str) -> str:
    """A column's name without what varies between files: case, spaces, underscores, types."""
    name = re.sub(r"[\s_]", "", clean(name).casefold()).lstrip("?")
    typed = _NEO4J.fullmatch(name) if ":" in name else None
    return typed[1] if typed else name.removesuffix(":string")


def words_of(title: str) -> list[str]:
    """In lower case. There is always one, though it may be empty."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower()) or [""]


def filled(rows: Sequence[Row], at: int) -> list[str]:
    return [cells[at] for _, cells in rows if at < len(cells) and cells[at]]


def _id_space(name: str) -> str:
    """In Neo4j's `:START_ID(Person)`, the ids are those of people alone."""
    found = re.search(r":(?:START_|END_)?ID\((.+?)\)", name)
    return found[1] + ":" if found else ""


def find_header(table: Table, fits: Callable[[list[str]], bool]) -> tuple[Row, list[Row]] | None:
    """The header and the rows below it. Shorter rows above it are a title."""
    if table.header is not None:
        return ((1, table.header), table.rows) if fits(list(map(key, table.header))) else None
    for at, (line, cells) in enumerate(table.rows[:HEADER_WITHIN]):
        if fits(list(map(key, cells))):
            for above, other in table.rows[:at]:
                if sum(map(bool, other)) >= max(3, sum(map(bool, cells))):
                    raise InputError(
                        f"{table.where}:{above}: is this data? The header is on line {line}; "
                        "remove the rows above it"
                    )
            return (line, cells), [row for row in table.rows[at + 1 :] if row[1] != cells]
    return None


def column(table: Table, header: Row, names: Sequence[str], rows: Sequence[Row] = ()) -> int:
    """Of several that could be meant, the first with no empty cell in `rows`, if there is one."""
    line, keys = header[0], list(map(key, header[1]))
    present = [keys.index(key(name)) for name in names if key(name) in keys]
    full = (at for at in present if all(any(cells[at : at + 1]) for _, cells in rows))
    at = next(full, present[0]) if len(present) > 1 else present[0]
    if keys.count(keys[at]) > 1:
        raise InputError(f"{table.where}:{line}: two columns are named {keys[at]!r}")
    if rows and (others := [header[1][other] for other in present if other != at]):
        log.info(f"{table.where}:{line}: the column {header[1][at]!r} is read, not {others[0]!r}.")
    return at


def no_such_column(table: Table, names: Sequence[str]) -> InputError:
    rows = [table.header] if table.header else [cells for _, cells in table.rows[:HEADER_WITHIN]]
    wanted = set(map(key, names))
    header = max(rows, key=lambda cells: len(wanted & set(map(key, cells))), default=[])
    missing = next((name for name in names if key(name) not in map(key, header)), names[0])
    return unknown("column", missing, filter(None, header), table.name)


def has_roles(roles: Roles) -> Callable[[list[str]], bool]:
    return lambda keys: all(any(key(name) in keys for name in names) for names in roles)


def holds_triples(table: Table) -> bool:
    """Whether its header says so, or it is the reply to a query for three things."""
    layouts = (TRIPLE, *([(name,) for name in layout] for layout in _LAYOUTS))
    if any(find_header(table, has_roles(roles)) for roles in layouts):
        return True
    return table.ordered and len(_without_labels(list(map(key, table.header or ())))) == 3


def _without_labels(keys: Sequence[str]) -> list[int]:
    return [
        at
        for at, name in enumerate(keys)
        if name.removesuffix("label") not in keys or not name.endswith("label")
    ]


def is_unnamed(title: str) -> bool:
    """Whether a column has no name, or one that pandas made up."""
    return not title or key(title).startswith(("unnamed:", "indexlevel"))


def is_index(rows: Sequence[Row], at: int) -> bool:
    """Whether a column only numbers the rows: it rises from 0 or 1, perhaps with gaps."""
    cells = [row[at] if at < len(row) else "" for _, row in rows]
    if not all(cell.isdecimal() for cell in cells):
        return False
    numbers = [int(cell[:18]) for cell in cells]
    return numbers[:1] in ([0], [1]) and numbers == sorted(set(numbers))


def check_width(table: Table, rows: Sequence[Row], width: int) -> None:
    for line, cells in rows:
        if len(cells) > width and any(cells[width:]):
            raise InputError(
                f"{table.where}:{line}: has {len(cells)} fields, not {width}; "
                "a name that holds the separator needs quotes"
            )


def cell(table: Table, row: Row, at: int) -> str:
    text = row[1][at] if at < len(row[1]) else ""
    if text == "\0":
        raise InputError(f"{table.where}:{row[0]}: column {at + 1} holds a list or an object")
    return text


def _locate(
    table: Table, roles: Roles, chosen: Sequence[str]
) -> tuple[list[int], list[str], list[Row]]:
    """The wanted columns' places, the header's keys if there is a header, and the data."""
    expected = ", ".join(names[0] for names in roles)
    if chosen and len(chosen) != len(roles):
        raise InputError(
            f"--columns needs {len(roles)} names or numbers: {expected}; "
            "to keep some columns of a row per thing, pass --subject-column too"
        )
    numbered = bool(chosen) and all(name.isdecimal() and int(name[:9]) for name in chosen)
    named = [(name,) for name in chosen] if chosen and not numbered else roles
    found = find_header(table, has_roles(named))
    for layout in _LAYOUTS if roles is TRIPLE and named is roles else ():
        if not found:
            found = find_header(table, has_roles(named := [(name,) for name in layout]))
    if found:
        header, rows = found
        places = [column(table, header, names, rows) for names in named]
        check_width(table, rows, len(header[1]))
        keys = list(map(key, header[1]))
        for at in places:
            for _, cells in rows if (space := _id_space(header[1][at])) else ():
                cells[at : at + 1] = [space + text for text in cells[at : at + 1] if text] or [""]
    elif chosen and not numbered:
        raise no_such_column(table, chosen)
    elif table.header is not None:
        keys, rows = list(map(key, table.header)), table.rows
        places = _without_labels(keys)
        if not numbered and not (table.ordered and len(places) == len(roles)):
            raise InputError(
                f"{table.name}: which of {', '.join(table.header)} are the {expected}? "
                "Pass --columns, or --subject-column for a row per thing"
            )
    else:
        keys, rows = [], _below_title(table)
        places = [] if numbered else _unnamed(table, rows, roles)
        if _is_counted(table, rows, len(roles)):
            # OpenKE: head, tail and relation; or name and id.
            places = [0, 2, 1] if roles is TRIPLE else [1, 0]
    return [int(name) - 1 for name in chosen] if numbered else places, keys, rows


def _below_title(table: Table) -> list[Row]:
    first = next((at for at, row in enumerate(table.rows) if sum(map(bool, row[1])) > 1), 0)
    rows = table.rows[first:]
    for line, cells in table.rows[:first]:
        if "".join(cells) != str(len(rows)):
            log.warning(f"{table.where}:{line}: skipped as a title: {''.join(cells)!r}")
    # pandas numbers the columns that have no names.
    titles = [text for _, cells in rows[:1] for text in cells if text]
    if titles == list(map(str, range(len(titles)))) and rows:
        numbers = all(text.isdecimal() for _, cells in rows[1:] for text in cells if text)
        if not numbers or (not rows[0][1][0] and is_index(rows[1:], 0)):
            return rows[1:]
    return rows


def _is_counted(table: Table, rows: Sequence[Row], width: int) -> bool:
    """Whether a lone number heads rows that end in numbers, as in OpenKE's files."""
    above = [
        text for _, cells in table.rows[: len(table.rows) - len(rows)] for text in cells if text
    ]
    if len(above) != 1 or not above[0].isdecimal() or not rows:
        return False
    numbers = slice(0 if width == 3 else 1, width)
    return all(len(cells) >= width and "".join(cells[numbers]).isdecimal() for _, cells in rows)


def _unnamed(table: Table, rows: Sequence[Row], roles: Roles) -> list[int]:
    """The columns of a table with no header: all that hold anything but row numbers."""
    if not rows:
        return []
    line, first = rows[0]
    known = [any(len(name) > 1 and name in map(key, first) for name in names) for names in roles]
    if sum(known) > 1 or any(key(text) + "label" in map(key, first) for text in first if text):
        raise InputError(
            f"{table.where}:{line}: the header has no {roles[known.index(False)][0]} column; "
            "pass --columns"
        )
    used = sorted({at for _, cells in rows[:200] for at, text in enumerate(cells) if text})
    places = [at for at, text in enumerate(first) if text]
    if len(places) == len(roles) + 1 and is_index(rows, places[0]):
        places.pop(0)
    if len(places) > len(roles) and len(rows) == 1:
        raise InputError(
            f"{table.where}:{line}: has {len(places)} fields and no row below them; if they hold "
            "a fact, pass --columns"
        )
    if len(places) > len(roles):
        raise InputError(
            f"{table.where}:{line}: has {len(places)} fields and no header that names the "
            f"{', '.join(names[0] for names in roles)}; pass --columns, or --subject-column"
        )
    if len(places) < len(roles):
        places = used if len(used) == len(roles) else list(range(len(roles)))
    check_width(table, rows, places[-1] + 1)
    unused = [at for at in range(places[-1]) if at not in places and not is_index(rows, at)]
    for number, cells in rows if unused else ():
        if any(at < len(cells) and cells[at] for at in unused):
            raise InputError(f"{table.where}:{number}: has a field where line {line} has none")
    return places


def read_triples(table: Table, chosen: Sequence[str], reading: Reading) -> None:
    places, keys, rows = _locate(table, TRIPLE, chosen)
    if not rows:
        return
    start, (first, _, third), width = len(reading.facts), places, max(places) + 1
    # A column `xLabel` beside `x` holds its names, as in SPARQL results.
    labelled = [
        (at, keys.index(keys[at] + "label"))
        for at in (first, third)
        if at < len(keys) and keys[at] + "label" in keys
    ]
    pick, used = itemgetter(*places), {*places, *(beside for _, beside in labelled)}
    further = [(at, name) for at, name in _headings(table, keys, rows) if at not in used]
    for row in rows:
        line, cells = row
        if len(cells) < width and table.header is None:
            raise InputError(
                f"{table.where}:{line}: expected {width} fields (subject, relation, object), "
                f"found {len(cells)}"
            )
        plain = len(cells) >= width and "\0" not in cells
        fact = as_fact(pick(cells) if plain else [cell(table, row, at) for at in places])
        if not any(fact) and {"id", "labels"} <= set(keys):
            _read_node(table, row, keys, reading)
        elif not all(fact):
            if not table.ordered:
                raise InputError(f"{table.where}:{line}: the {TRIPLE[fact.index('')][0]} is empty")
            reading.counts["rows with an unbound variable dropped"] += 1
        elif UNKNOWN in fact[2] or UNKNOWN in fact[0]:
            reading.counts["unknown values dropped"] += 1
        else:
            reading.facts.append(fact)
            for at, heading in further:
                if at < len(cells) and cells[at] not in ("", "\0"):
                    _keep_cell(reading.cells.setdefault(fact, {}), heading, cells[at])
            if fact.relation not in reading.first_seen:
                reading.first_seen[fact.relation] = f"{table.where}:{line}"
            for at, beside in labelled:
                if label := cell(table, row, beside):
                    reading.labels.setdefault(cell(table, row, at), label)
    if not keys:
        _check_unnamed(f"{table.where}:{rows[0][0]}", reading.facts[start:], bool(chosen))


def _headings(table: Table, keys: Sequence[str], rows: Sequence[Row]) -> list[tuple[int, str]]:
    """The place and the heading of each column that has a name of the user's."""
    above = (cells for line, cells in table.rows[:HEADER_WITHIN] if line < rows[0][0])
    header = table.header or next((cells for cells in above if list(map(key, cells)) == keys), [])
    named = ((at, clean(title)) for at, title in enumerate(header) if not is_unnamed(title))
    return [(at, title) for at, title in named if not keys[at].endswith("label")]


def _keep_cell(cells: dict[str, str], heading: str, text: str) -> None:
    """A fact that is repeated with another value keeps both, and so has no one number."""
    if text not in cells.setdefault(heading, text).split(" | ") and text != cells[heading]:
        cells[heading] += f" | {text}"


def _read_node(table: Table, row: Row, keys: Sequence[str], reading: Reading) -> None:
    """Neo4j exports its nodes as rows of the same table."""
    entity = cell(table, row, keys.index("id"))
    names = (cell(table, row, keys.index(name)) for name in ("name", "title") if name in keys)
    reading.add_things({entity: next(filter(None, names), entity)}, f"{table.where}:{row[0]}")


def _check_unnamed(where: str, facts: Sequence[Fact], is_chosen: bool) -> None:
    """With no header, look for signs that there was one, or that the order is another."""
    if len(facts) > 1 and all(map(set(facts[0]).isdisjoint, facts[1:])):
        # The first row shares nothing with the others, as a header in the user's own words would.
        hint = f"--columns {','.join(facts[0])}, put in the order subject, relation, object"
        if any(key(text) in names[:-1] for text, names in zip(facts[0], TRIPLE, strict=True)):
            raise InputError(f"{where}: this looks like a header; if it is, pass {hint}")
        if len(facts) > 3:
            log.warning(f"{where}: read as a fact; if it is a header, pass {hint}")
    subjects, relations, objects = (set(map(itemgetter(at), facts[:2000])) for at in range(3))
    if (
        not is_chosen
        and len(relations) > len(objects)
        and 2 * len(relations & subjects) > len(relations)
    ):
        log.warning(f"{where}: if the relation is the last column, pass --columns 1,3,2")


def read_labels(table: Table, roles: Roles = LABEL) -> dict[str, str]:
    """Id to label. An id with an empty label is left out."""
    labels: dict[str, str] = {}
    for line, entity, label in _pairs(table, roles):
        if not entity:
            raise InputError(f"{table.where}:{line}: the id is empty")
        if label and labels.setdefault(entity, label) != label:
            raise InputError(
                f"{table.where}:{line}: {entity} already has the label {labels[entity]!r}"
            )
    return labels


def _pairs(table: Table, roles: Roles) -> Iterator[tuple[int, str, str]]:
    places, _, rows = _locate(table, roles, ())
    return ((row[0], cell(table, row, places[0]), cell(table, row, places[1])) for row in rows)
