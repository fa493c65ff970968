"""Templates in another language are not mixed with English."""

import re
from pathlib import Path

import pytest

from phrasing.sentences.language import is_foreign
from phrasing.sentences.templates import Templates
from tests import plain

GERMAN = """[relations]
maker = ["[X] stammt von [Y].", "[Y] baut [X]."]
[relations.fits]
template = "[X] passt zu [Y]."
"""


@pytest.fixture
def graph(cli):
    Path("facts.tsv").write_text("Mill\tmaker\tHario\nCap\tmaker\tLomb\nCap\tfits\tMill\n")
    Path("de.toml").write_text(GERMAN)
    cli("import", "facts.tsv", "--out=g")


def words_in(paths):
    rows = [row for path in paths for row in plain.read_jsonl(path)]
    text = " ".join(row.get("text") or row.get("question", "") for row in rows)
    return set(re.findall(r"\w+", text)) - {"Mill", "Hario", "Cap", "Lomb"}


@pytest.mark.parametrize(
    ("sentence", "foreign"),
    [
        ("[X] was born in [Y].", False),
        ("[X]'s SKU is [Y].", False),
        ("[X] costs [Y].", False),
        ("[X] upregulates [Y].", False),
        ("[X]: [Y]", False),
        ("Der Preis von [X] ist [Y].", True),
        ("Le prix de [X] est [Y].", True),
        ("[X] nació en [Y].", True),
        ("[X]の首都は[Y]です。", True),
    ],
)
def test_the_language_is_told_by_the_words_unless_it_is_given(sentence, foreign):
    table = {"relations": {"r": {"templates": [sentence]}}}
    assert is_foreign(Templates(table), ["r"]) == foreign
    assert is_foreign(Templates(table | {"english": foreign}), ["r"]) != foreign


def test_a_dataset_holds_no_english_and_names_the_keys_that_it_lacks(cli, graph):
    err = cli("export", "g", "--format=hf", "--templates=de.toml", "--out=d").err
    assert all(f"`{key}`" in err for key in ("next-state", "compositional", "bank.questions"))
    assert words_in(Path("d").rglob("*.jsonl")) == {"stammt", "von", "baut", "passt", "zu"}
    Path("de.toml").write_text(GERMAN + 'questions = ["Wozu passt {{ subject }}?"]')
    cli("export", "g", "--format=hf", "--templates=de.toml", "--out=d", "--force")
    assert "Wozu passt Cap?" in Path("d/questions/train.jsonl").read_text()


@pytest.mark.parametrize("style", ["next-state", "compositional", "varied"])
def test_a_corpus_holds_no_english(cli, graph, style):
    cli("phrase", "g", f"--style={style}", "--templates=de.toml", "--out=c.jsonl")
    assert words_in([Path("c.jsonl")]) == {"stammt", "von", "baut", "passt", "zu"}


def test_what_cannot_be_said_in_the_language_is_refused(refused, graph):
    command = ("phrase", "g", "--templates=de.toml", "--out=c.jsonl")
    assert "its key `fact`" in refused(*command, "--style=best")
    assert "`bank.questions`" in refused(*command, "--style=varied", "--chat")
    Path("de.toml").write_text(GERMAN.partition("[relations.fits]")[0])
    assert "'fits' would be said in it" in refused(*command, "--style=next-state")
