"""The search for held-out facts in a corpus, in any script."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kg.graph import Fact
from kg.split import Split
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import _NameFinder, _stands_alone, find_leak
from phrasing.sentences.templates import Templates

texts = st.text("王李明 ", min_size=1, max_size=12)


@pytest.mark.parametrize(
    "names",
    [
        ("Анна", "Борис", "Борис Ким"),
        ("王明", "李华", "李华伟"),
        ("שרה", "דן", "דני"),
        ("🙂", "★", "★★"),
    ],
)
def test_a_leak_is_found_in_any_script_and_a_longer_name_is_none(names):
    held = {Fact("a", "child", "b"): 1}
    split = Split(dict(zip("abc", names, strict=True)), (Fact("a", "child", "c"),), held, ())
    rows = [{"text": f"So {names[0]}'s child is {name}."} for name in (names[2], names[1])]
    assert find_leak(Corpus.of(rows[:1], "c"), split, Templates()) is None
    assert find_leak(Corpus.of(rows, "c"), split, Templates()).startswith("c:2: ")


@given(texts, st.sets(st.text("王李明", min_size=1, max_size=4), min_size=1))
def test_a_name_stands_alone_unless_a_longer_one_covers_it(text, names):
    spans = [(m.start(), n) for n in names for m in re.finditer(f"(?={n})", text)]
    finder = _NameFinder(names)
    assert sorted((last + 1 - len(n), n) for last, n in finder(text)) == sorted(spans)
    for start, name in spans:
        covers = [n for at, n in spans if at <= start and start + len(name) <= at + len(n)]
        assert _stands_alone(text, start, name, finder) == (covers == [name])
