"""The words that a from-scratch model needs for a split."""

from collections.abc import Iterator, Mapping, Sequence

from phrasing.sentences.templates import STYLES, Templates


def sample_texts(
    names: Mapping[str, str], relations: Sequence[str], templates: Templates
) -> Iterator[str]:
    """Texts that between them hold every name, and every word of the templates."""
    anyone = next(iter(names.values()))
    for name in names.values():
        yield templates.sentence("", (name, name), relations[:1]).text
        # Marks that touch make one word, as where "Peru S.A." meets a comma.
        if templates.has_grammar and not name[-1].isalnum():
            yield f"{name}, {name}'s {name}? {name}:"
    for relation in relations:
        for steps in (1, 2, 3):
            for style in STYLES:
                yield templates.sentence(style, [anyone] * (steps + 1), [relation] * steps).text
        yield from (pattern.fill([anyone] * 2).text for pattern in templates.own(relation))
    if templates.has_grammar:
        yield " The the, who which whom."
