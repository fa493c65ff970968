"""A cell's value as its number format shows it.

Only what changes a value's meaning or spelling is read: digits, signs, units and parts of dates.
A value whose format is not understood is given plainly.
"""

import datetime
import operator
import re
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from kg.readers.tables import as_text

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*]|general|am/pm|a/p|y+|m+|d+|h+|s+(?:\.0+)?|e[+-]|.', re.I | re.S
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+\.?\d*)]")
_TESTS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_PLAIN_DATES = re.compile(
    r"mm-dd-yy|m/d/yy( h:mm)?|yyyy\\?-mm\\?-dd\\? hh?:mm:ss|\[\$-(f800|f400|x-sys\w+)].*", re.I
)
"""Formats that each computer shows in its own way, and the one that programs give every date."""
_DIGITS = ("0", "#", "?")
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"

Section = list[str]
"""The tokens of one of the parts of a format, which `;` separates."""


def plain(value: Any) -> str:
    """A value as a cell with no format shows it, to a spreadsheet's fifteen digits."""
    if isinstance(value, bool):
        return str(value).upper()
    return as_text(float(f"{value:.15g}") if isinstance(value, float) else value)


def hides(value: Any, code: str) -> bool:
    """Whether a format such as `;;;` shows nothing of a value."""
    semicolons = code.count(";")
    return semicolons == len(code) >= (3 if isinstance(value, str) else 2)


def shown(value: Any, code: str) -> str:
    if isinstance(value, bool | str) or _PLAIN_DATES.fullmatch(code):
        return plain(value)
    sections: list[Section] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if isinstance(value, int | float):
        text = _signed(Decimal(f"{value:.15g}"), sections)
    else:
        text = _moment(value, sections[0])
    return text.strip() if any(map(str.isalnum, text)) else plain(value)


def _literal(token: str) -> str:
    """What a token prints as it stands. Padding, colours and locales print nothing."""
    if token[0] == '"':
        return token[1:-1]
    if token[0] == "\\":
        return token[1:]
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "[_*" else token


def _signed(number: Decimal, sections: list[Section]) -> str:
    """A negative number keeps a sign, even where its format tells it by colour alone."""
    usual = sections[0]
    if any(_CONDITION.fullmatch(token) for token in usual):
        usual = next((each for each in sections if _applies(each, number)), ["General"])
    elif number == 0 and sections[2:] and any(token in _DIGITS for token in sections[2]):
        return _number(number, sections[2])
    elif number < 0 and sections[1:]:
        text = _number(-number, sections[1])
        if text.strip() != _number(-number, usual).strip():
            return text
    text = _number(abs(number), usual).strip()
    return "-" + text if number < 0 and text else text


def _applies(section: Section, number: Decimal) -> bool:
    conditions = filter(None, map(_CONDITION.fullmatch, section))
    return all(_TESTS[found[1]](number, Decimal(found[2])) for found in conditions)


def _number(number: Decimal, section: Section) -> str:
    """Empty for fractions and exponents, which are as clear in plain digits."""
    lowered = [token.lower() for token in section]
    if {"/", "e+", "e-", "@"}.intersection(lowered) or not number.is_finite():
        return ""
    if "general" in lowered:
        at = lowered.index("general")
        before, after = ("".join(map(_literal, part)) for part in (section[:at], section[at + 1 :]))
        return before + plain(float(number)) + after
    places = [at for at, token in enumerate(section) if token in _DIGITS]
    if not places:
        return "".join(map(_literal, section))
    point = section.index(".") if "." in section[: places[-1]] else places[-1] + 1
    decimals = [section[at] for at in places if at > point]
    # Each comma after the last digit divides by a thousand.
    thousands = section[places[-1] :].count(",")
    number = number.scaleb(2 * section.count("%") - 3 * thousands + len(decimals))
    digits = f"{number.to_integral_value(ROUND_HALF_UP):f}".zfill(len(decimals) + 1)
    whole, fraction = digits[: len(digits) - len(decimals)], digits[len(digits) - len(decimals) :]
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    after = "".join(_literal(token) for token in section[places[-1] + 1 :] if token != ",")
    return _whole_part(whole, section[:point]) + ("." + fraction if fraction else "") + after


def _whole_part(digits: str, tokens: Section) -> str:
    """The digits fill their places from the right, as in `(000) 000-0000`."""
    digits = digits.zfill(tokens.count("0"))
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if "," in tokens:
        digits = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
    parts = ["" if token in (*_DIGITS, ",") else _literal(token) for token in tokens]
    for at in reversed(places[1:]):
        digits, parts[at] = digits[:-1], digits[-1:]
    parts.insert(places[0] if places else len(parts), digits)
    return "".join(parts)


def _moment(value: Any, section: Section) -> str:
    """A date, a time of day or a duration."""
    elapsed = value.total_seconds() if isinstance(value, datetime.timedelta) else 0
    if isinstance(value, datetime.timedelta):
        value = datetime.datetime.min + abs(value)
    elif isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value)
    lowered = [token.lower() for token in section]
    has_noon = "am/pm" in lowered or "a/p" in lowered
    hour = (value.hour - 1) % 12 + 1 if has_noon else value.hour
    letters = {at: text.strip("[")[0] for at, text in enumerate(lowered) if _is_field(text)}
    parts = ["-" if elapsed < 0 else ""]
    for at, token in enumerate(lowered):
        if token in ("am/pm", "a/p"):
            parts.append(token.upper().split("/")[value.hour >= 12])
        elif at not in letters:
            parts.append(_literal(section[at]))
        elif token[0] == "[":
            count = int(abs(elapsed) // {"h": 3600, "m": 60, "s": 1}[token[1]])
            parts.append(str(count).zfill(len(token) - 2))
        else:
            before = [letter for place, letter in letters.items() if place < at]
            after = [letter for place, letter in letters.items() if place > at]
            is_minute = before[-1:] == ["h"] or after[:1] == ["s"]
            parts.append(_field(value, token, hour, is_minute))
    return "".join(parts) if letters else ""


def _is_field(token: str) -> bool:
    return re.fullmatch(r"y+|m+|d+|h+|s+(\.0+)?|\[(h+|m+|s+)]", token) is not None


def _field(moment: datetime.datetime, token: str, hour: int, is_minute: bool) -> str:
    token, _, zeros = token.partition(".")
    letter, size = token[0], len(token)
    if letter == "y":
        return f"{moment.year:04}"[-2 if size < 3 else 0 :]
    if letter in "md" and size > 2:
        names = _MONTHS if letter == "m" else _DAYS
        name = names.split()[moment.month - 1 if letter == "m" else moment.weekday()]
        return name[:3] if size == 3 else name
    month_or_minute = moment.minute if is_minute else moment.month
    number = {"m": month_or_minute, "d": moment.day, "h": hour, "s": moment.second}[letter]
    fraction = f".{moment.microsecond:06}"[: len(zeros) + 1] if zeros else ""
    return str(number).zfill(size) + fraction
