"""Rows that sum up the rows above them, and so are not things."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from kg.readers.tables import Row

_TOTAL = re.compile(
    r"(?:(?:grand|sub)[ -]?)?(totals?|sum|average|mean|count)((?: \w+){0,3}):?|\w+ (?:sub)?total",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d(?:[\d.,' ]*\d)?")


def find_totals(rows: Sequence[Row], naming: Collection[int]) -> set[int]:
    """Their lines. `naming` are the columns of the rows' ids and names.

    Such a row has a word like Total, and either names nothing or has a figure that bears it out.
    """
    lines: set[int] = set()
    above: list[list[str]] = []
    start = 0
    for line, cells in rows:
        words = [text for text in cells if text[:1].isalpha()]
        names = {text for at, text in enumerate(cells) if at in naming} - {""}
        label = _TOTAL.fullmatch(words[0]) if len(words) == 1 else None
        if label and names <= set(words):
            is_bare = label[2] == ""
            groups = [g for g in (above[start:], above) if len(g) > 1 or (g and is_bare)]
            if not names or any(_sums_up(cells, group, label[0].lower()) for group in groups):
                lines.add(line)
                start = len(above)
                continue
        above.append(cells)
    return lines


def _sums_up(cells: Sequence[str], above: Sequence[Sequence[str]], label: str) -> bool:
    is_mean = label.startswith(("average", "mean"))
    may_count = label.rstrip(":") in ("count", "total", "totals")
    for at, text in enumerate(cells):
        if may_count and text == str(len(above)):
            return True
        for point in ".,":
            parts = [n for row in above if (n := _number("".join(row[at : at + 1]), point))]
            if not parts or not (shown := _number(text, point)):
                continue
            exact = sum(value for value, _ in parts) / (len(parts) if is_mean else 1)
            # Each figure may have been rounded for display.
            slack = shown[1] if is_mean else sum(unit for _, unit in [shown, *parts] if unit < 1)
            if abs(exact - shown[0]) <= max(slack / 2, abs(exact) / 1e4) + 1e-9:
                return True
    return False


def _number(text: str, point: str) -> tuple[float, float] | None:
    """An amount such as `-$1,234.50`, and the unit of its last digit."""
    if found := _NUMBER.search(text):
        whole, _, part = found[0].partition(point)
        sign = -1 if re.search("[-(\u2212]", text[: found.start()]) else 1
        with suppress(ValueError):
            return sign * float(f"{re.sub('[^0-9]', '', whole)}.{part}"), 10.0 ** -len(part)
    return None
