"""A real model and its real tokenizer, which are downloaded once (about 30 MB)."""

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import entailed
from finetune.models.sources.model_ref import ModelRef
from tests import plain

pytestmark = pytest.mark.hub
MODEL = "EleutherAI/pythia-14m"


@pytest.fixture(scope="module")
def split():
    try:
        ModelRef(MODEL).resolve()
    except entailed.InputError:
        pytest.skip(f"{MODEL} cannot be downloaded")
    return entailed.split(entailed.world("family", entities=16), held_out=0.2)


@pytest.mark.parametrize("finetuned", [False, True])
def test_records_equal_one_row_per_name(split, tmp_path, finetuned):
    name = MODEL
    if finetuned:
        corpus = entailed.phrase(
            split, style="next-state", templates="possessive", out=tmp_path / "c"
        )
        name = entailed.finetune(
            corpus, model=MODEL, out=tmp_path / "m", steps=20, trim_vocabulary=True
        )
    found = entailed.probe(split, model=name, templates="possessive")
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert found.metrics["settings"]["layout"] == "cached-trie"
    assert (len(tokenizer) < 1000) == finetuned and (
        len(found.metrics["revision"]) == 40
    ) != finetuned
    for fact, record in zip(split.held_out, found.queries, strict=True):
        expected = plain.record(model, tokenizer, split, fact)
        assert {key: record[key] for key in expected} == pytest.approx(expected, abs=1e-2)


def test_one_token_names(split):
    names = entailed.world("family", entities=512, tokenizer=MODEL).entities.values()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    assert {len(tokenizer(f" {name}")["input_ids"]) for name in names} == {1}
