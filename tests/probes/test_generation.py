"""Generated answers, and conversations as training data."""

import json

import pytest

import entailed
from entailed import Split
from finetune.models.passes.decoding import decode
from finetune.models.passes.selfcheck import checked_runner
from kg.graph import Fact
from phrasing.corpora.corpus import Corpus
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.examples import encode
from tests import plain, tiny


@pytest.mark.parametrize("family", ["gpt2", "gemma3_text", "mamba"])
def test_decoding_equals_one_plain_row_at_a_time(family):
    model, prompts = tiny.model(family), [(5, 6, 7), (5, 6), (9,), (5, 6, 7), (8, 8, 8, 8, 8)]
    runner = checked_runner(model, "cached-trie", 12, budget=2)
    written = decode(runner, prompts, 6, lambda number, ids: number == 1 and len(ids) == 2)
    assert written == [plain.greedy(model, ids, 2 if ids == (5, 6) else 6) for ids in prompts]


def test_a_generated_name_must_be_whole_and_a_taught_sibling_does_not_count(study, tmp_path):
    says = {"P": "Al.", "Q": "Bo.", "R": "Al Smith.", "S": "J. Smith.", "T": "Al and Bo."}
    lines = [json.dumps({"text": f" {name}'s child is {said} So"}) for name, said in says.items()]
    (tmp_path / "c").write_text("\n".join(lines))
    options = {"steps": 150, "lr": 1e-2, "batch_size": 5}
    model = entailed.finetune(tmp_path / "c", model=study.base, out=tmp_path / "m", **options)
    train = [*(Fact(name, "child", "Al") for name in "PQRT"), Fact("S", "child", "J. Smith")]
    held_out = dict.fromkeys([Fact("P", "child", "Bo"), Fact("Q", "child", "Bo")], 1)
    names = {name: name for name in [*says, "Al", "Bo", "J. Smith"]}
    split = Split(names, (*train, Fact("Bo", "friend", "Al")), held_out, ())

    def generated(facts):
        result = entailed.probe(
            split, model=model, facts=facts, templates="possessive", generate=True
        )
        asked = [query for query in result.queries if query["relation"] == "child"]
        share = result.metrics["by_relation"]["child"]["generated_accuracy"]
        return {q["subject"]: (q["generated"], q["generated_correct"]) for q in asked}, share

    assert generated("held-out") == ({"P": ("Al", 0), "Q": ("Bo", 1)}, 0.5)
    found, share = generated("train")
    assert [found[name] for name in "PQS"] == [("Al", 1), ("Bo", 1), ("J. Smith", 1)]
    assert found["R"][0].startswith("Al S") and found["T"][0].startswith("Al a") and share == 0.6


def chatty(template=tiny.CHAT):
    (tokenizer := tiny.tokenizer()).chat_template = template
    return tokenizer


def targets(rows, tokenizer, loss="all"):
    examples = encode(Corpus.of(rows, "c"), Encoder(tokenizer), loss)
    return [[t for t, wanted in zip(*example, strict=True) if wanted] for example in examples]


@pytest.mark.parametrize("blank", ["", " "])
def test_a_conversations_loss_is_on_the_assistants_turns_and_their_ends(blank):
    tokenizer = chatty(tiny.CHAT.replace("<eos>", blank + "<eos>"))
    turns = [("system", "Be brief"), ("user", "Vera"), ("assistant", "Vera"), ("user", "And?")]
    messages = [{"role": r, "content": c} for r, c in [*turns, ("assistant", "Ann Lee.")]]
    found = targets([{"messages": messages}, {"text": " Ann is Vera"}], tokenizer)
    assert tokenizer.decode(found[0]) == f"Vera{blank}<eos>Ann Lee.{blank}<eos>"
    assert tokenizer.decode(found[1]) == " is Vera"


def test_a_special_token_in_a_name_or_a_turn_stays_text(tmp_path):
    tokenizer, name = chatty(), "A<eos>B"
    graph = entailed.Graph({"a": name, "b": "Vera"}, (Fact("b", "r", "a"), Fact("a", "s", "b")))
    for options, ends in [({}, 0), ({"chat": True}, 2)]:
        path = entailed.phrase(graph, style="next-state", out=tmp_path / str(ends), **options)
        for example in encode(Corpus.load(path), Encoder(tokenizer), "answers"):
            assert example.ids.count(0) == ends and name in tokenizer.decode(example.ids)
    assert targets([{"text": " Ann<eos>"}], tokenizer) == [[0]]
    base = tiny.save("gpt2", tmp_path / "m")
    (query,) = entailed.probe(graph, model=base, templates="possessive").queries[1:]
    as_text = lambda text: tokenizer(text, split_special_tokens=True)  # noqa: E731
    expected = plain.score(tiny.model("gpt2"), as_text, " Vera's r is", f" {name}.")
    assert query["log_prob"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "messages",
    ["hi", [], [{"role": "user"}], [{"role": "user", "content": "a"}] * 2, [{"role": 1}]],
)
def test_bad_messages(refused, study, tmp_path, messages):
    (tmp_path / "c").write_text('{"text": " a b"}\n' + json.dumps({"messages": messages}))
    assert "c:2: `messages`" in refused("finetune", "c", "--model", study.base, "--out=m")
