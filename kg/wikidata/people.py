"""Who an item is: where it was merged to, what it is called, and whether it is a person."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from kg.readers.reading import clean
from kg.wikidata.client import Client
from kg.wikidata.terms import is_item

PREFIXES = """\
PREFIX owl: <http://www.w3.org/2002/07/owl#>
PREFIX p: <http://www.wikidata.org/prop/>
PREFIX pq: <http://www.wikidata.org/prop/qualifier/>
PREFIX ps: <http://www.wikidata.org/prop/statement/>
PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#>
PREFIX wd: <http://www.wikidata.org/entity/>
PREFIX wdt: <http://www.wikidata.org/prop/direct/>
PREFIX wikibase: <http://wikiba.se/ontology#>
"""
BATCH = 100


def _query(items: str) -> str:
    # Many people have only a `mul` label, which stands for every language.
    return f"""{PREFIXES}SELECT ?item ?target ?old ?kind (COALESCE(?en, ?mul) AS ?label) WHERE {{
  VALUES ?item {{ {items} }}
  OPTIONAL {{ ?item owl:sameAs ?target }}
  OPTIONAL {{ ?old owl:sameAs ?item }}
  OPTIONAL {{ ?item wdt:P31 ?kind }}
  OPTIONAL {{ ?item rdfs:label ?en FILTER(LANG(?en) = "en") }}
  OPTIONAL {{ ?item rdfs:label ?mul FILTER(LANG(?mul) = "mul") }}
}}"""


class People:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.labels: dict[str, str] = {}
        self.old_ids: dict[str, set[str]] = defaultdict(set)
        """The ids that were merged into an item. Statements may still point at them."""
        self._targets: dict[str, str] = {}
        self._kinds: dict[str, set[str]] = {}
        self._unknown: set[str] = set()

    def look_up(self, values: Iterable[str]) -> None:
        values = set(values)
        self._unknown |= {value for value in values if not is_item(value)}
        while items := sorted(values - self._unknown - self._kinds.keys()):
            self._kinds.update({item: set() for item in items})
            for row in self.client.for_items(_query, items, BATCH):
                item = row["item"]
                if is_item(row.get("target", "")):
                    self._targets[item] = row["target"]
                    values.add(row["target"])
                if is_item(row.get("old", "")):
                    self.old_ids[item].add(row["old"])
                if "kind" in row:
                    self._kinds[item].add(row["kind"])
                if label := clean(row.get("label", "")):
                    self.labels[item] = min(label, self.labels.get(item, label))

    def current(self, value: str) -> str:
        """The id that a value has now, if it was looked up."""
        passed = set()
        while value in self._targets and value not in passed:
            passed.add(value)
            value = self._targets[value]
        return value

    def person(self, value: str) -> str | None:
        """Its current id, unless it is no item or is known to be other than human."""
        value = self.current(value)
        return value if value in self._kinds and not self._is_other(value) else None

    def _is_other(self, item: str) -> bool:
        return bool(self._kinds[item]) and "Q5" not in self._kinds[item]

    @property
    def counts(self) -> Counter[str]:
        return Counter(
            {
                "unknown values dropped": len(self._unknown),
                "redirects followed": len(self._targets),
                "items that are not human dropped": sum(map(self._is_other, self._kinds)),
            }
        )
