"""What the cells of a sheet's column hold: nothing, lists, or the ids of other rows."""

import re
import shlex
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from kg.common.errors import InputError
from kg.readers.columns import words_of
from kg.readers.reading import LIST_MARKS, split_list

_BLANK = re.compile(
    r"[-\u2013\u2014?]+|n/a|n\.a\.?|tb[acd]|none|null|unknown|not (?:applicable|available|known)"
    r"|#(?:n/a|ref!|value!|div/0!|name\?|num!|null!|spill!|calc!|error!)|(?-i:NA|na|NaN|nan|\\N)",
    re.IGNORECASE,
)
_PROSE = {"note", "comment", "remark", "detail", "instruction", "direction", "description", "bio"}
_OF_LINKS = {"manager", "boss", "supervisor", "reports", "mentor", "deputy", "buddy", "friend"}
_OF_LINKS |= {"parent", "father", "mother", "child", "spouse", "partner", "sibling", "depends"}
_OF_LINKS |= {"successor", "predecessor", "prerequisite", "next", "previous", "replaces"}
_OF_AMOUNTS = {"floor", "level", "grade", "rank", "rating", "score", "age", "year", "years", "size"}
_OF_AMOUNTS |= {"count", "number", "quantity", "qty", "price", "children", "room", "days", "hours"}
_OF_ADDRESSES = {"url", "link", "website", "site", "homepage", "source", "file", "path"}
_ADDRESS = r"https?://[^\s()]+|[^\s,]*[/%][^\s,]*\.(?:md|html?|csv)"
_LINK = re.compile(
    rf"(?:\[\[(.+?)]]|\[(.+?)]\((?:{_ADDRESS})\)|({_ADDRESS})|(.+?) \((?:{_ADDRESS})\))"
    r"(?: ?[,;] ?| |$)"
)
"""`[[Atlas]]`, `[Atlas](address)`, an address alone, or `Atlas (address)`; then a separator."""
_LONGEST_LINKS = 20_000
_QUOTED_PART = re.compile(r'(^|[,;|] ?)"[^"]*[,;|][^"]*"( ?[,;|]|$)')


class Cell(NamedTuple):
    line: int
    subject: str
    """The id of its row."""
    text: str


def blanks_in(cells: Sequence[Cell], rows: Container[str]) -> set[str]:
    """The texts that stand for no value, such as `N/A`. Among codes like `DE`, `NA` is a code."""
    texts = {cell.text for cell in cells}
    found = {text for text in texts if _BLANK.fullmatch(text) and text not in rows}
    if any(re.fullmatch("[A-Z]{2,4}", text) for text in texts - found):
        found.discard("NA")
    if any(re.fullmatch("[a-z]{2}", text) for text in texts - found):
        found.discard("na")
    if "+" in texts:
        found.discard("-")
    return found


def numbers_are_ids(
    where: str, title: str, cells: Sequence[Cell], names: Mapping[str, str]
) -> bool:
    """Whether a column's numbers refer to rows. A floor may equal an id by chance."""
    parts = [(cell, part) for cell in cells for part in split_list(cell.text, LIST_MARKS)]
    numbers = {part for _, part in parts if part.isdecimal()}
    ids, words = (
        {number for number in numbers if names.get(number, number) != number},
        words_of(title),
    )
    if not ids or not _OF_AMOUNTS.isdisjoint(words):
        return False
    if not _OF_LINKS.isdisjoint(word.removesuffix("s") for word in words) or words[0] in _OF_LINKS:
        return True
    if not {part for _, part in parts}.isdisjoint(names.values()):
        return True
    if min(map(len, ids)) > 3 and 2 * len(ids) > len(numbers):
        return True
    # Links have a top, which refers to no row or only to itself.
    has_top = len(cells) < len(names) or sum(cell.subject == p for cell, p in parts) == 1
    if ids != numbers or not all(part.isdecimal() for _, part in parts) or not has_top:
        return False
    cell, part = parts[0]
    raise InputError(
        f"{where}:{cell.line}: is the {title.lower()} {part} a number, or the id of "
        f"{names[part]}? Pass --value-column {shlex.quote(title)} or --link-column "
        f"{shlex.quote(title)}"
    )


def with_links_named(title: str, cells: Sequence[Cell], rows: Container[str]) -> list[Cell] | None:
    """A cell for each link's title, if most cells are links that have one.

    An address alone has a title if its file is named after a row.
    """
    if not _OF_ADDRESSES.isdisjoint(word.removesuffix("s") for word in words_of(title)):
        return None
    titles = {text: _titles_in(text, rows) for text in {cell.text for cell in cells}}
    if 2 * sum(bool(titles[cell.text]) for cell in cells) <= len(cells):
        return None
    return [cell._replace(text=part) for cell in cells for part in titles[cell.text] or [cell.text]]


def _titles_in(text: str, rows: Container[str]) -> list[str]:
    """Empty unless the text is nothing but links."""
    titles, at = [], 0
    while at < len(text) < _LONGEST_LINKS and (link := _LINK.match(text, at)):
        title = link[1] or link[2] or link[4]
        if not title:
            file = unquote(link[3]).rpartition("/")[2]
            title = re.sub(r"([ -][0-9a-f]{16,})?(\.\w+|\?.*)?$", "", file)
            if title not in rows and (title := title.replace("-", " ")) not in rows:
                return []
        titles.append(title)
        at = link.end()
    return titles if at == len(text) else []


def with_lists_split(
    where: str, title: str, cells: Sequence[Cell], rows: Container[str]
) -> list[Cell]:
    """A cell for each part of a list, where the sheet settles that it is one.

    It does if every part refers to a row, or if under a name in the plural the parts mix freely
    or one is quoted to keep it apart from the others.
    """
    last = words_of(title)[-1]
    is_prose = last.removesuffix("s") in _PROSE
    is_plural = not is_prose and bool(re.search("[^siu]s$", last))
    quoted = {c.text for c in cells if _QUOTED_PART.search(c.text)}
    quoted = {text for text in quoted if split_list(text, LIST_MARKS)[1:]}
    if is_plural and quoted:
        return [c._replace(text=part) for c in cells for part in split_list(c.text, LIST_MARKS)]
    links = {cell.text: _rows_in(cell.text, rows) for cell in cells}
    texts = {text: _items_in(text) for text, found in links.items() if not found}
    lists = {text: parts for text, parts in texts.items() if len(parts) > 1}
    places = defaultdict(set)
    for parts in texts.values():
        for at, part in enumerate(parts):
            # In "Lyon, France" and "Paris, France", each part keeps to its place.
            places[part].add("alone" if len(parts) == 1 else "last" if part == parts[-1] else at)
    mixed = {part for part, own in places.items() if len(own) > 1 and not own <= {0, 1, 2, 3}}
    if is_plural and any(not mixed.isdisjoint(parts) for parts in lists.values()):
        links |= {text: split_list(text, LIST_MARKS) for text in lists}
        lists = {}
    for cell in () if is_prose else cells:
        parts = lists.get(cell.text, [])
        is_marked = is_plural or ";" in cell.text or "|" in cell.text
        could_be = parts and (is_marked or any(part in mixed or part in rows for part in parts))
        if could_be or cell.text in quoted:
            raise InputError(
                f"{where}:{cell.line}: is {cell.text!r} one value, or a list? Pass --value-column "
                f"{shlex.quote(title)} or --split-cells {shlex.quote(title)}"
            )
    return [cell._replace(text=part) for cell in cells for part in links[cell.text] or [cell.text]]


def _rows_in(text: str, rows: Container[str]) -> list[str]:
    """Its parts, if each refers to a row. A name may itself hold a comma."""
    if text in rows:
        return [text]
    for marks in (*LIST_MARKS, LIST_MARKS):
        parts = split_list(text, marks)
        for each in (
            parts,
            [p for part in parts for p in re.split("(?:^| )(?:and|&) | ?/ ?", part) if p],
        ):
            if each and all(part in rows for part in each):
                return each
    return []


def _items_in(text: str) -> list[str]:
    """Its parts, if they are short and start with letters, as no date's or address's all do."""
    parts = split_list(text, LIST_MARKS)
    are_items = all(part[0].isalpha() and part.count(" ") < 4 for part in parts)
    return parts if are_items and not text.endswith((".", "!", "?")) else [text]
