"""Comparing what was written with what was meant: numbers and times by value, and words whole."""

import re

_NUMBER = re.compile(r"(?<![\w.,:/])(\d{1,3}(?:,\d{3})+|\d+)(\.\d+)?(?![\d:]|[.,]\d)")
_TIME = re.compile(r"(?<![\d:])0(?=\d:\d\d)")
_SPELLINGS = str.maketrans({"\u2019": "'", "\u2212": "-", "\u201c": '"', "\u201d": '"'})


def canonical(text: str) -> str:
    """One spelling for `$1,234.50` and `$1234.5`, for `06:40` and `6:40`, and for either case."""

    def number(found: re.Match[str]) -> str:
        return found[1].replace(",", "") + (found[2] or "").rstrip("0").rstrip(".")

    text = " ".join(text.translate(_SPELLINGS).casefold().split())
    return _NUMBER.sub(number, _TIME.sub("", text))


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
