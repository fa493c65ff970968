"""Invented people, whose attributes are drawn evenly and so have a known entropy."""

import math
import random
from itertools import product

from kg.common.errors import InputError
from kg.graph import Fact, Graph

MAX_PEOPLE = 1_000_000
_CITIES = """Athens Austin Berlin Boston Cairo Chicago Dallas Delhi Denver Dublin Geneva Glasgow
Havana Lagos Lima Lisbon London Madrid Manila Miami Milan Moscow Munich Oslo Paris Prague Rome
Seattle Seoul Sydney Tokyo Vienna"""
_MAJORS = """accounting anatomy anthropology archaeology architecture astronomy biology botany
chemistry dance design ecology economics education engineering finance geography geology history
journalism law linguistics literature marketing mathematics medicine music nursing philosophy
physics psychology sociology"""
_PLACES = "Ash", "Clay", "Elm", "Fair", "Green", "Oak", "Stone", "West"
_BRANDS = "Apex", "Beacon", "Cobalt", "Delta", "Falcon", "Harbor", "Nova", "Summit"
ATTRIBUTES = {
    "birth year": [str(year) for year in range(1950, 1982)],
    "birth city": _CITIES.split(),
    "university": [
        f"{start}{end} College" for start, end in product(_PLACES, ("field", "ford", "ton", "wood"))
    ],
    "major": _MAJORS.split(),
    "employer": [
        f"{name} {trade}" for name, trade in product(_BRANDS, ("Bank", "Foods", "Labs", "Motors"))
    ],
}
FREQUENCIES, COHORTS = (1, 4, 16), 4


def biographies(people: int, seed: int) -> Graph:
    """Each person's facts share two columns, which are drawn independently of the attributes."""
    if not 2 <= people <= MAX_PEOPLE:
        raise InputError(f"biographies needs from 2 to {MAX_PEOPLE:,} people, not {people}")
    rng, columns = random.Random(f"biographies {seed}"), {}
    ids = [f"p{number:0{len(str(people - 1))}}" for number in range(people)]
    for at, person in enumerate(ids):
        turn, cohort = divmod(at, COHORTS)
        cells = {"frequency": str(FREQUENCIES[turn % len(FREQUENCIES)]), "cohort": str(1 + cohort)}
        for attribute, values in ATTRIBUTES.items():
            columns[Fact(person, attribute, rng.choice(values))] = cells
    entities = {name: name for fact in columns for name in (fact.subject, fact.object)}
    entropy = {attribute: math.log2(len(values)) for attribute, values in ATTRIBUTES.items()}
    source = {"world": "biographies", "entropy": entropy}
    return Graph(entities, tuple(columns), source=source, seed=seed, columns=dict(columns.items()))
