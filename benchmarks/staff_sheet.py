"""A generated sheet of any size: people, many of whom share a first or last name, in 5 columns."""

import calendar
import csv
import random
from itertools import product
from math import isqrt
from pathlib import Path

from faker.providers.person.en_US import Provider

DEPARTMENTS = """Design Engineering Finance Legal Logistics Marketing Purchasing Research Sales
Security Support Training"""
CITIES = """Aarhus Basel Bergen Bilbao Bremen Brno Cork Ghent Graz Krakow Leeds Lyon Malmo Nantes
Oslo Porto Riga Split Tartu Turin"""
HEADINGS = ["Employee", "Department", "City", "Manager", "Extension", "Start month"]


def write_staff(path: Path, facts: int, seed: int, changed: float = 0) -> Path:
    """The same seed gives the same sheet, but for the share of its cells that are `changed`."""
    rng, people = random.Random(f"staff {seed}"), facts // (len(HEADINGS) - 1)
    pool = min(max(people // 3, 2 * isqrt(people)), 600)
    parts = (rng.sample(sorted(each), pool) for each in (Provider.first_names, Provider.last_names))
    names = [" ".join(each) for each in rng.sample(list(product(*parts)), people)]
    managers, extensions = names[: max(3, people // 8)], rng.sample(range(1000, 10_000), 2 * people)

    def draw_row(name: str) -> list[object]:
        return [
            name,
            rng.choice(DEPARTMENTS.split()),
            rng.choice(CITIES.split()),
            rng.choice([each for each in managers if each != name]),
            extensions.pop() if extensions else rng.randrange(1000, 10_000),
            rng.choice(calendar.month_name[1:]),
        ]

    rows = list(map(draw_row, names))
    cells = list(product(range(people), range(1, len(HEADINGS))))
    for row, column in rng.sample(cells, round(changed * len(cells))):
        old = rows[row][column]
        while rows[row][column] == old:
            rows[row][column] = draw_row(names[row])[column]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([HEADINGS, *rows])
    return path
