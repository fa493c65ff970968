"""Finding held-out facts in the text of a corpus, whoever wrote it."""

from collections.abc import Iterable

from kg.errors import InputError
from kg.split import Split
from phrasing.corpus import Corpus
from phrasing.templates import Templates


def check_no_leak(corpus: Corpus, split: Split, templates: Templates) -> None:
    """Refuse a corpus in which any text states a held-out fact as the probe will ask it."""
    rows = [(row.line, row.text.replace("\0", " ")) for row in corpus.rows]
    whole = "\0".join(text for _, text in rows)
    for fact in split.held_out:
        subject, target = split.entities[fact.subject], split.entities[fact.object]
        prompt, before, _ = templates.question(subject, fact.relation)
        # Without the closing mark, since a longer sentence may go on from the answer.
        stated = (prompt + before + target).lstrip()
        places = ((subject, stated.find(subject)), (target, len(stated) - len(target)))
        start = -1
        while (start := whole.find(stated, start + 1)) >= 0:
            names = split.entities.values()
            if all(_stands_alone(whole, start + at, name, names) for name, at in places):
                line = rows[whole.count("\0", 0, start)][0]
                raise InputError(f"{corpus.label}:{line}: states the held-out fact {stated!r}")


def _stands_alone(text: str, start: int, name: str, names: Iterable[str]) -> bool:
    """Whether the name here is neither part of a word nor part of a longer name."""
    end = start + len(name)
    edges = ((text[start - 1 : start], name[0]), (text[end : end + 1], name[-1]))
    # Scripts without capitals are often written without spaces too.
    if any(all(c.isdigit() or c.lower() != c.upper() for c in pair) for pair in edges):
        return False
    return not any(
        other in text[max(0, end - len(other)) : start + len(other)]
        for other in names
        if name in other and other != name
    )
