"""Models from scratch: their tokens, their walks, their fast forward passes and their folders."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import entailed
from entailed.runs import recipe
from entailed.studies.facts.job import FactJob
from finetune.adamw import Trainer
from finetune.batches import Batches
from finetune.models.scratch import short_rows, untrained
from finetune.models.scratch.shape import Shape
from finetune.objectives.symbolic import ListedRows, RowLoss
from finetune.settings import TrainSettings
from phrasing.corpora.styles import shortcuts
from phrasing.sentences.templates import STYLES, Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.lexicon import sample_texts
from phrasing.tokens.walks import IGNORED, Walks
from tests import plain
from tests.helpers import load_recipe, phrased
from tests.processes import python

ARCHITECTURES = ["transformer", "gru", "lstm", "mamba"]
NOT_MONOID = (
    "hop-by-hop",
    "quickstart",
    "llm",
    "neo",
    "room",
    "mechanisms",
    "remedies",
    "teach",
    "injection",
)
SYMBOLIC = Templates.load("symbolic")
RECIPE = """
seeds = [0]
graph = { world = "inverse", entities = 12 }
split.held_out = 0.2
model = { architecture = "transformer", layers = 1 }
train = { steps = 6, lr = 0.01, loss = "answers", probe_every = 3 }
"""


def encoder_of(split):
    texts = sample_texts(split.entities, split.relations, SYMBOLIC)
    return Encoder(untrained.word_tokenizer(texts, symbolic=True))


def lively(architecture, vocabulary=20):
    model = untrained.build(Shape(architecture=architecture, width=8, heads=2), vocabulary, 0)
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("columns", [[1], [1, 2], [1, 3, 5], [0, 1, 4], [13]], ids=str)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_short_row_passes_equal_the_models_own(architecture, columns):
    model, found = lively(architecture), []
    ids = torch.randint(20, (7, columns[-1] + 1))
    assert short_rows.fastest(model) is not short_rows.own
    for forward in (short_rows.fastest(model), short_rows.own):
        logits = forward(model, ids, columns)
        found.append((logits, torch.autograd.grad(logits.sin().sum(), list(model.parameters()))))
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("style", STYLES)
def test_a_padded_batch_has_the_loss_of_its_sentences(style):
    split = entailed.split(entailed.world("family", entities=9), held_out=0.2)
    rows, encoder = (
        phrased(split, style, SYMBOLIC, length=3),
        encoder_of(split),
    )
    examples = encoder.examples([r["text"] for r in rows], [r["answers"] for r in rows])
    for row, (ids, targets) in zip(rows, examples, strict=True):
        assert len(ids) == row["text"].count("\t") + 1 and sum(targets) == len(row["answers"])
    batches = Batches(examples, [r["weight"] for r in rows], TrainSettings(), 0)
    batch, model = ListedRows(examples, batches)[2], lively("transformer")
    arrays = {name: torch.as_tensor(value) for name, value in batch.rows.items()}
    loss = RowLoss(model, "trie")(**arrays, **batch.common)["loss"] / batch.size
    expected = plain.mean_loss(model, list(batches[2].elements()))
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("no_shortcuts", [False, True])
@pytest.mark.parametrize("shape", ["composition", "grandparents"])
@pytest.mark.parametrize("style", STYLES)
def test_walks_are_the_corpus_s_sentences_at_its_weights(style, shape, no_shortcuts):
    graph = entailed.world(shape, entities=10, **{"children": 1} if shape[0] == "g" else {})
    split = entailed.split(graph, relations=graph.relations[0 if shape[0] == "g" else -1])
    rows = list(phrased(split, style, SYMBOLIC, length=3, no_shortcuts=no_shortcuts))
    encoder, avoid = encoder_of(split), shortcuts(split) if no_shortcuts else ()
    walks = Walks(split.train, split.entities, style, 3, encoder, avoid)
    drawn = walks.draw(np.random.default_rng(0), 40_000)
    for steps, (column, labels) in enumerate(zip(drawn.columns, drawn.labels.T, strict=True), 1):
        sentences = np.c_[drawn.inputs[:, : column + 1], labels][labels != IGNORED]
        counts, weights = Counter(map(tuple, sentences.tolist())), Counter()
        for row in (row for row in rows if len(row["path"]) == 2 * steps + 1):
            weights[encoder.encode([row["text"]])[0]] += 3 * row["weight"]
        assert counts.keys() == weights.keys()
        assert max(abs(n / len(sentences) - weights[ids]) for ids, n in counts.items()) < 0.006


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_learns_saves_loads_and_probes(cli, architecture):
    for line in (
        "world inverse --states 12 --out g",
        "split g --held-out 0.2 --out s",
        "phrase s --style compositional --templates symbolic --out c.jsonl",
        f"scratch s --architecture {architecture} --layers 1 --set expand=1 --out new",
        "finetune c.jsonl --model new --out m --steps 80 --lr 0.02 --loss answers",
    ):
        assert "warning" not in cli(*line.split()).err
    assert entailed.probe("s", model="new", facts="train").accuracy < 0.5
    result = entailed.probe("s", model="m", facts="train")
    assert result.accuracy == 1 and not result.metrics["tied"]
    model, query = AutoModelForCausalLM.from_pretrained("m"), result.queries[0]
    (ids,) = encoder_of(entailed.Split.load("s")).encode([query["prompt"] + query["continuation"]])
    score = model(input_ids=torch.tensor([ids[:2]])).logits[0, -1].log_softmax(0)[ids[2]]
    assert score.item() == pytest.approx(query["log_prob"], abs=1e-4)
    if architecture == "gru":
        code = (
            "import sys, transformers as t\n"
            "m = t.AutoModelForCausalLM.from_pretrained('m', trust_remote_code=True)\n"
            "assert 'finetune' not in sys.modules\n"
            "print(m.cells.weight_hh_l0.sum().item())"
        )
        shown = python("-c", code, cwd=Path.cwd(), HF_MODULES_CACHE=str(Path.cwd() / "cache"))
        assert float(shown.stdout) == model.cells.weight_hh_l0.sum().item()


def test_a_word_that_the_model_lacks_is_refused(cli, refused, study):
    cli("scratch", study.split, "--out", "new")
    assert "corpus.jsonl:1: " in refused("finetune", study.corpus, "--model", "new", "--out", "m")
    split = entailed.Split.load(study.split)
    replace(split, entities={e: f"{name}!" for e, name in split.entities.items()}).save("other")
    assert "lacks" in refused("probe", "other", "--model", "new", "--out", "p")
    assert "4 heads" in refused("scratch", "other", "--width", "6", "--out", "p")


def test_a_model_from_scratch_can_read_english(study, tmp_path):
    new = entailed.scratch(study.split, out=tmp_path / "new", templates="possessive")
    model = entailed.finetune(study.corpus, model=new, out=tmp_path / "m", steps=2)
    assert entailed.probe(study.split, model=model).queries[0]["prompt"].endswith("'s child is")


@pytest.mark.parametrize("base", ["transformer", "gru", "mamba", "gpt_neox"])
def test_tying_survives_saving(base, study, tmp_path):
    from tests import tiny

    if base == "gpt_neox":
        corpus, new = study.corpus, tiny.save(base, tmp_path / "new")
    else:
        corpus = tmp_path / "c.jsonl"
        entailed.phrase(study.split, style="next-state", templates="symbolic", out=corpus)
        new = entailed.scratch(study.split, out=tmp_path / "new", architecture=base)
    model = entailed.finetune(corpus, model=new, out=tmp_path / "m", steps=2, tie=True)
    assert entailed.probe(study.split, model=model).metrics["tied"]


def test_a_run_on_fresh_walks_resumes_bit_for_bit(tmp_path, monkeypatch):
    (path := tmp_path / "r.toml").write_text(RECIPE)
    options = {"only": "compositional", "set": {"save_every": 2, "length": 5}}
    entailed.run(path, out=tmp_path / "whole", **options)
    step = Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self, n: step(self, n) if n < 6 else 1 / 0)
        entailed.run(path, out=tmp_path / "cut", **options)
    (row,) = entailed.run(path, out=tmp_path / "cut", **options).rows
    whole, cut = (tmp_path / name / "compositional/seed-0/model" for name in ("whole", "cut"))
    for name in ("model.safetensors", "probes.jsonl"):
        assert (whole / name).read_bytes() == (cut / name).read_bytes()
    record = json.loads((cut / "finetune.json").read_text())
    assert record["resumed_from"] == 4 and record["on_the_fly"]
    assert entailed.run(path, dry_run=True, **options).rows[0]["tokens"] == row["tokens"]
    last = plain.read_jsonl(cut / "probes.jsonl")[-1]
    queries = plain.read_jsonl(cut.parent / "held-out/queries.jsonl")
    assert [at in last["right"] for at in range(len(queries))] == [q["correct"] for q in queries]


def test_any_graph_trains_from_scratch_and_any_world_in_english(study, tmp_path):
    (path := tmp_path / "r.toml").write_text(RECIPE)
    run = entailed.run(path, out=tmp_path / "a", graph=study.graph, only="next-state")
    assert run.rows[0]["model"] == "transformer from scratch, 1 x 32"
    run = entailed.run(path, out=tmp_path / "b", only="next-state", set={"model": str(study.base)})
    assert ", whose L is " in (run.folder / "next-state/seed-0/corpus.jsonl").read_text()
    with pytest.raises(entailed.InputError, match="on_the_fly needs"):
        entailed.run(path, out=tmp_path / "c", set={"on_the_fly": True, "loss": "all"})


@pytest.mark.parametrize("name", [n for n in recipe.shipped() if not n.startswith(NOT_MONOID)])
def test_every_monoid_recipe_has_a_world_a_split_and_walks(name, tmp_path):
    for arm, settings in load_recipe(name).arms[-1:]:
        if settings.model.architecture:
            job = FactJob(arm, 0, settings, tmp_path)
            assert job.pipeline.on_the_fly and len(job.data[1].held_out) >= 24
        else:
            assert settings.train.tie


def test_the_report_draws_every_analysis(tmp_path):
    changes = {"seeds": 0, "graph.entities": 81, "max_depth": 2, "per_depth": 3, "width": 32}
    changes |= {"steps": 150, "batch_size": 128, "probe_every": 50, "sweep.length": [1, 2]}
    changes |= {"lr": 0.02, "train.decay": 0.3}
    run = entailed.run(
        "cascade-small", out=tmp_path, only="compositional", set=changes | {"tie": True}
    )
    page = run.report.read_text("utf-8")
    for title in ("Along the sweep", "by proof depth", "The delay", "Copy errors"):
        assert f"{title}" in "".join(re.findall("<h2>(.*)</h2>", page))
    assert "Constraint evidence" not in page, "it is the same in every arm"
    assert run.rows[0]["evidence"] > 100 and run.rows[0]["fit_step"] and run.rows[0]["tied"]
