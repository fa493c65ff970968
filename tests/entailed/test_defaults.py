"""What a user gets with no flags: the wording, and what is compared with what."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import entailed
from entailed.reporting.taught_models import TaughtModels
from finetune.models.passes.runner import Runner
from phrasing.corpora.corpus import Corpus
from phrasing.corpora.leaks import find_leak
from phrasing.sentences.templates import Templates
from probes.summaries.intervals import interval
from tests import plain, tiny
from tests.helpers import load_recipe

SHEET = """Name,Reports to,Children,Rent
Bob Ray,Ann Lee,2,950
Cy Holm,Ann Lee,3,700
Di Ek,Bob Ray,1,820
Ann Lee,,4,990
"""
GERMAN = """fact = " {{ noun }} von {{ subject }} ist {{ object }}{{ end }}"
english = false
[bank]
questions = ["Was ist {{ noun }} von {{ subject }}?"]
"""
QUICK = ("--steps=2",)


@pytest.fixture
def staff(cli):
    Path("staff.csv").write_text(SHEET)
    return "staff.csv"


def texts(path):
    return {row["text"].strip() for row in plain.read_jsonl(Path(path))}


def test_the_preview_shows_what_phrase_and_export_say(cli, staff):
    cli("phrase", staff, "--style=next-state", "--length=1", "--out=said.jsonl")
    said = texts("said.jsonl")
    wanted = {"Bob Ray reports to Ann Lee.", "Di Ek's rent is 820."}
    assert said >= wanted | {"Cy Holm's number of children is 3."}
    Path("shown.toml").write_text(cli("phrase", staff, "--preview").out)
    shown = ("--templates=shown.toml", "--style=next-state", "--length=1")
    cli("phrase", staff, *shown, "--out=shown.jsonl")
    cli("export", staff, "--format=hf", "--out=data")
    assert texts("shown.jsonl") == texts("data/train.jsonl") == said


@pytest.mark.parametrize(
    ("file", "sentence"),
    [
        ('end = "!"', "Bob Ray reports to Ann Lee!"),
        ('extends = "possessive"', "Bob Ray's reports to is Ann Lee."),
    ],
)
def test_a_file_extends_natural_english_unless_it_says_otherwise(cli, staff, file, sentence):
    Path("own.toml").write_text(file)
    cli("phrase", staff, "--templates=own.toml", "--style=next-state", "--out=said.jsonl")
    assert sentence in texts("said.jsonl")


def test_a_model_from_elsewhere_is_asked_in_several_wordings(staff, study):
    found = entailed.probe(staff, model=study.base, relations="rent")
    prompts = {query["prompt"].strip() for query in found.queries if "Di Ek" in query["prompt"]}
    assert len(prompts) == 4 and "The rent of Di Ek is" in prompts
    each = [wording["accuracy"] for wording in found.metrics["by_wording"].values()]
    assert found.accuracy == pytest.approx(sum(each) / 4)


def test_an_interval_covers_the_choice_of_wording():
    def ends(*shares):
        records = [
            {"subject": n, "relation": "r", "object": n, "wording": at, "correct": float(n < share)}
            for at, share in enumerate(shares)
            for n in range(1000)
        ]
        return interval([records])

    assert ends(500, 500, 500, 500) == pytest.approx([0.469, 0.531], abs=0.005)
    # Student's half-width for these four is 3.182 * 0.0645.
    assert ends(350, 450, 550, 650) == pytest.approx([0.293, 0.707], abs=0.005)


def test_probes_are_paired_only_where_they_asked_alike(cli, staff, study):
    for out, more in {"a": [], "b": [], "c": ["--templates=possessive"]}.items():
        cli("probe", staff, "--model", study.base, f"--out={out}", *more)
    assert "+0.0 points" in cli("report", "a", "b").err
    assert "nothing is paired" in cli("report", "a", "c").err


def test_a_question_that_is_asked_twice_counts_twice_beside_another_model():
    asked = {"part": "later_turn", "question": "Who?", "expected": "Ann"}
    after = [asked | {"generated_correct": right} for right in (1, 1, 1, 0)]
    model = SimpleNamespace(name="a", about={"split_hash": "h", "chat": True}, after=after)
    assert TaughtModels([model]).averages()[0]["As a later turn, generated"] == 0.75


def test_taught_models_are_compared_and_measured_again_in_new_wordings(cli, refused, staff):
    command = ("teach", staff, "--model", tiny.save("llama", "base"), *QUICK)
    for out in "ab":
        cli(*command, f"--out={out}")
    assert "Taught facts, ranked, b minus a: +0.0 points" in cli("report", "a", "b").err
    cli("probe", staff, "--model=a", "--out=probed")
    assert "only with other taught models" in refused("report", "a", "probed")

    measured = json.loads((stored := Path("a/teach.json")).read_text())
    with patch.object(Runner, "logits", side_effect=AssertionError):
        cli(*command, "--out=a")
    stored.write_text(json.dumps(measured | {"questions_hash": "other", "facts": 0}))
    cli(*command, "--out=a")
    assert json.loads(stored.read_text()) == measured


def test_teach_adds_no_english_to_another_language(cli, staff):
    Path("de.toml").write_text(GERMAN)
    cli("teach", staff, "--model", tiny.save("llama", "base"), "--templates=de.toml", *QUICK)
    assert all(" von " in text for text in texts("staff-model/corpus.jsonl"))
    assert not any("Question" in text for text in texts("staff-model/corpus.jsonl"))
    assert "taught_unseen" not in json.loads(Path("staff-model/teach.json").read_text())["after"]


def test_teach_says_when_its_base_was_taught_the_held_out_facts(cli, study):
    cli("teach", study.graph, "--model", tiny.save("llama", "base"), *QUICK, "--out=whole")
    count = len(entailed.Split.load(study.split).held_out)
    warning = f"already been taught {count} of the held-out facts"
    assert warning in cli("teach", study.split, "--model=whole", *QUICK, "--out=again").err
    assert "already been" not in cli("teach", study.split, "--model=base", *QUICK, "--out=new").err


@pytest.mark.parametrize("answer", ["{}.", "Somebody and {}."])
def test_the_leak_check_reads_conversations(study, answer):
    split = entailed.Split.load(study.split)
    parent, _, child = (split.entities.get(each) for each in next(iter(split.held_out)))

    def leak(name):
        turns = {"user": f"Who is {parent}'s child?", "assistant": answer.format(name)}
        row = {"messages": [{"role": role, "content": text} for role, text in turns.items()]}
        return find_leak(Corpus.of([row], "corpus"), split, Templates.load(None))

    assert child in leak(child) and leak("Nobody") is None


def test_the_papers_recipes_keep_its_sentences_and_its_random_split():
    names = (path.stem for path in Path(entailed.__file__).parent.glob("runs/recipes/*.toml"))
    names = (name for name in names if name not in ("teach", "teach-settings", "injection"))
    arms = [arm.settings for name in names for arm in load_recipe(name, None, {}).arms]
    pretrained = [arm for arm in arms if hasattr(arm, "phrase") and not arm.model.architecture]
    ways = {(arm.phrase.english, arm.split.random) for arm in pretrained if arm.phrase.style}
    assert ways == {("possessive", True)}
