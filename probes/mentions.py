"""Which names a free reply gives as its answer."""

import re
from collections.abc import Collection

_JOINED = r"[-.,/:]?"
"""A name is not whole where one of these joins it to more, as 5 is not in 5.5 or KB-5."""
_ARTICLES = ("The", "A", "An")


def names_given(reply: str, names: Collection[str]) -> set[str]:
    """Those that stand whole in the reply, and not as part of a longer name or after "not".

    Case counts only between names that differ in nothing else.
    """
    folded, found = reply.casefold(), set()
    present = [name for name in names if name.casefold() in folded]
    for name in sorted(present, key=lambda name: (-len(name), name not in reply, name)):
        for match in re.finditer(re.escape(name), reply, re.IGNORECASE):
            before, after = reply[: match.start()], reply[match.end() :]
            if _is_whole(before, name, after):
                reply = before + "\0" * len(match[0]) + after
                if not re.search(r"(\bnot|n't) (the )?$", before):
                    found.add(name)
    return found


def holds_phrase(reply: str, phrase: str) -> bool:
    """Case and a closing stop do not count. "$64" is in "$64.00", but not in "$64.50" or "$640"."""
    phrase = phrase.removesuffix(".") or phrase
    before = r"(?<!\w)(?<!\d[.,])" if _is_spaced(phrase[0]) else ""
    after = r"(\.0+)?(?!\w|[.,]\d)" if _is_spaced(phrase[-1]) else ""
    return re.search(before + re.escape(phrase) + after, " ".join(reply.split()), re.I) is not None


def _is_whole(before: str, name: str, after: str) -> bool:
    # Scripts without capitals are often written without spaces too.
    if _is_spaced(name[0]) and re.search(rf"\w{_JOINED}$", before):
        return False
    if _is_spaced(name[-1]) and re.match(rf"{_JOINED}\w", after):
        return False
    # "Ann" is not the answer of "Ann Smith" or "Mary Ann", though the graph has neither.
    last, following = re.search(r"(\w+) $", before), re.match(r" (\w)", after)
    if last and last[1][0].isupper() and last[1] not in _ARTICLES:
        return False
    if re.search(r"\w\w[.!?]$", name):
        return True  # It ends its sentence, so a capital may follow.
    return not (following and (following[1].isupper() or following[1].isdigit()))


def _is_spaced(character: str) -> bool:
    return character.isdigit() or character.lower() != character.upper()
