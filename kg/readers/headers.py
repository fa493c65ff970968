"""Headers that take more than one row: a heading over several others, or a row of tags."""

import re
from itertools import zip_longest

from kg.readers.columns import HEADER_WITHIN
from kg.readers.tables import Table

_TAG = re.compile(r"#[a-z]\w*( ?\+\w+)*", re.IGNORECASE)


def join_header(table: Table) -> None:
    """Make one row of a header such as Contact, over Phone and Email.

    A heading spans the cells after it that repeat it or are blank. The next row belongs to the
    header if it fills those spans, and is blank under every other heading.
    """
    top = next((at for at, (_, cells) in enumerate(table.rows) if sum(map(bool, cells)) > 1), None)
    if table.header is not None or top is None or top + 1 == len(table.rows):
        return
    line, below = table.rows[top + 1]
    pairs = list(zip_longest(table.rows[top][1], below, fillvalue=""))
    groups: list[tuple[str, list[str]]] = []
    for upper, lower in pairs:
        if groups and upper in ("", groups[-1][0]) and lower and groups[-1][1][-1]:
            groups[-1][1].append(lower)
        else:
            groups.append((upper, [lower]))
    headed = [(upper, lowers) for upper, lowers in groups if upper]
    spans = [lowers for _, lowers in headed if len(lowers) > 1]
    if not spans or any(len(lowers) == 1 and lowers[0] for _, lowers in headed):
        return
    if len(spans) == len(headed) and not all(re.search(r"[^\W\d]", x) for x in below if x):
        return
    joined = [f"{upper} {lower}".strip() for upper, lowers in groups for lower in lowers]
    table.rows[top : top + 2] = [(line, joined)]


def drop_tags(table: Table) -> None:
    """Leave out a row such as `#loc+name, #org+name`, which labels the header for machines."""
    tagged = [
        at
        for at, (_, cells) in enumerate(table.rows[:HEADER_WITHIN])
        if sum(map(bool, cells)) > 1 and all(_TAG.fullmatch(text) for text in cells if text)
    ]
    if len(tagged) == 1 and (tagged[0] > 0 or table.header is not None):
        del table.rows[tagged[0]]
        table.counts["rows of tags skipped"] += 1
