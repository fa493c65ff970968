"""What a name's spelling shows, such as a date or a person, and when two spellings are the same."""

import re
from collections.abc import Collection

from phrasing.english.grammar import KNOWN
from phrasing.english.relation_names import is_id

_MONTHS = "january february march april may june july august september october november december"
_MONTH = "|".join(f"{month}|{month[:3]}" for month in _MONTHS.split())
_UNIT = r"(?:[a-z°%]{1,3}|years?|months?|days?|hours?|minutes?|million|billion)"
_VALUE = re.compile(
    rf"(?=.*\d)(?:(?<=\d) ?{_UNIT}(?![a-z])|[\d\W]|\b(?:{_MONTH})\b|^(?:usd|eur|gbp|q(?=\d\b)))++",
    re.IGNORECASE,
)
_DATE = re.compile(rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\b(?:{_MONTH})\b", re.IGNORECASE)
_TIME = re.compile(r"[012]?\d(:[0-5]\d){1,2}( ?[ap]m)?|1?\d ?[ap]m", re.IGNORECASE)


def is_value(name: str) -> bool:
    """Whether a name is a date, a time, a number or an amount."""
    return _VALUE.fullmatch(name) is not None


def kind_of_value(names: Collection[str]) -> str:
    """A date, a year, a time or a value, if most of the names are one; and else nothing."""
    values = list(filter(is_value, names))
    if 2 * len(values) <= len(names):
        return ""
    if all(re.fullmatch(r"1\d{3}|20\d\d", value) for value in values):
        return "year"
    if all(_TIME.fullmatch(value) for value in values):
        return "time"
    return "date" if 2 * sum(bool(_DATE.search(v)) for v in values) > len(values) else "value"


def look_like_people(names: Collection[str]) -> bool:
    """Whether most start with a first name. By itself, as "Georgia", that is weaker evidence."""
    if not (parts := [name.split() for name in names if name[0].isupper() and not is_id(name)]):
        return False
    from faker.providers.person.en import Provider

    first_names = set(Provider.first_names)
    found = [words for words in parts if words[0] in first_names and len(words) <= 4]
    full = sum(len(words) > 1 and not takes_the(" ".join(words)) for words in found)
    alone = sum(len(words) == 1 for words in found)
    return 2 * full > len(names) or (len(names) > 2 and full + alone >= 0.8 * len(names))


def takes_the(name: str) -> bool:
    """For the name of a place or a body, and not that of a person or a work."""
    name = re.sub(r" \(.*\)$", "", name)
    front, of, _ = re.sub(" (for|in) ", " of ", name).partition(" of ")
    words = front.split()
    if not words or words[0].lower() in ("the", "a", "an") or not name[0].isupper():
        return False
    if name in KNOWN["the-names"] or any(name.startswith(each) for each in KNOWN["the-starts"]):
        return True
    is_owned = words[0].endswith("'s") and words[0] != "People's"
    if of and words[-1] in KNOWN["the-before-of"]:
        return not is_owned
    return bool(of or words[1:]) and words[-1] in KNOWN["the-ends"] and not is_owned


_NUMBER = re.compile(r"(?<![\w.,:/])(\d{1,3}(?:,\d{3})+|\d+)(\.\d+)?(?![\d:]|[.,]\d)")
_HOURS_ZERO = re.compile(r"(?<![\d:])0(?=\d:\d\d)")
_SPELLINGS = str.maketrans({"\u2019": "'", "\u2212": "-", "\u201c": '"', "\u201d": '"'})


def canonical(text: str) -> str:
    """One spelling for `$1,234.50` and `$1234.5`, for `06:40` and `6:40`, and for either case."""

    def number(found: re.Match[str]) -> str:
        return found[1].replace(",", "") + (found[2] or "").rstrip("0").rstrip(".")

    text = " ".join(text.translate(_SPELLINGS).casefold().split())
    return _NUMBER.sub(number, _HOURS_ZERO.sub("", text))


def find_phrase(text: str, phrase: str) -> list[tuple[int, int]]:
    """Where a phrase stands whole, and is not denied. Both texts are `canonical`.

    5 is not in -5, 5.5 or KB-5, and B is not in B+.
    """
    before = r"(?<!\w)(?<!\w[-.,/:'])" if _is_spaced(phrase[0]) else ""
    before += r"(?<!-)(?<!-[$€£])" if re.match(r"[$€£]?\d", phrase) else ""
    after = r"(?![\w+#]|[-.,/:]\w)" if _is_spaced(phrase[-1]) else r"(?![+#])"
    found = re.finditer(before + re.escape(phrase) + after, text)
    denial = re.compile(r"(\bnot|n't|\bnever) (an? |the )?[$€£]?$")
    return [each.span() for each in found if not denial.search(text[: each.start()])]


def _is_spaced(character: str) -> bool:
    """Scripts without capitals are often written without spaces too."""
    return character.isdigit() or character.lower() != character.upper()
