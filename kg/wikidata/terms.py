"""Wikidata's identifiers."""

import re

from kg.common.errors import InputError

UNKNOWN = "http://www.wikidata.org/.well-known/genid/"
_IRI = re.compile(r"<?https?://www\.wikidata\.org/(?:entity|wiki|prop/direct)/([QP][0-9]+)>?")
_ITEM = re.compile(r"Q[1-9][0-9]*")


def shorten(text: str) -> str:
    """`Q42` for an item's IRI and `P22` for a property's. Any other text stays as it is."""
    return found[1] if (found := _IRI.fullmatch(text)) else text


def is_item(text: str) -> bool:
    return bool(_ITEM.fullmatch(text))


def is_unknown(text: str) -> bool:
    """Whether this is an "unknown value": someone exists, but is no item."""
    return text.startswith(UNKNOWN)


def checked_item(text: str) -> str:
    """Nothing else may be written into a query."""
    if not is_item(text):
        raise InputError(f"{text!r} is not a Wikidata item id, such as Q42")
    return text
