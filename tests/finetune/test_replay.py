"""Keeping a model: KL to its base on its own samples, and training only chosen layers."""

import copy
from collections import Counter
from itertools import pairwise, product
from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import entailed
from finetune.models.devices import Processes
from finetune.models.runner import Runner
from finetune.models.sampling import Sampler
from finetune.objectives.locality import spill
from finetune.objectives.next_token import NextToken
from finetune.objectives.replay import Replay
from finetune.parallel import Parallel
from finetune.settings import TrainSettings
from kg.graph import Fact
from phrasing.corpora.corpus import Corpus
from phrasing.names import invent
from phrasing.tokens.encoder import Encoder, Example
from phrasing.tokens.examples import rendered
from phrasing.tokens.locality import locality_prompts
from tests import plain, tiny


def replay_of(model, chat=False, seed=0):
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT if chat else None
    settings = TrainSettings(kl=1.0, kl_batch=4, kl_samples=12, kl_length=6)
    return Replay(model, tokenizer, settings, 100, Processes(), seed)


def gradient(model):
    return torch.cat([each.grad.flatten() for each in model.parameters()])


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "mamba"])
@pytest.mark.parametrize("budget", [10, 500])
def test_the_loss_and_its_gradient_are_those_of_kl_over_the_whole_vocabulary(family, budget):
    base = tiny.model(family)
    samples, model = replay_of(base).samples, copy.deepcopy(base)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    taught = [Example((5, 6, 7, 8), (False, False, True, True))]
    layout = "rows" if family in tiny.ROWS_ONLY else "trie"
    objective = NextToken(Runner(model, layout, budget=budget), logs_kl=True)
    batch = objective.with_replay(Counter(taught), samples, 3.0)
    loss = Parallel(objective, Processes(), False, "fp32").backward(batch)
    fast = gradient(model)
    model.zero_grad()
    kl = plain.mean_kl(base, model, samples)
    (expected := plain.mean_loss(model, taught) + 3 * kl).backward()
    assert float(objective.metrics["kl"]) == pytest.approx(kl.item(), rel=0.03) and kl > 0.01
    assert loss == pytest.approx(expected.item(), rel=0.01)
    assert (fast - gradient(model)).norm() < 0.02 * fast.norm()


@pytest.mark.parametrize("wrap", ["$A", "<bos> $A"])
def test_every_token_of_a_statement_is_kept_by_kl(wrap):
    base, tokenizer = tiny.model("llama"), tiny.tokenizer(wrap)
    settings = TrainSettings(kl=1.0, kl_batch=1, kl_samples=8, kl_length=2, kl_facts=4)
    with patch.object(Sampler, "names", lambda _, __, lists: [" Zed (born 1950)"] * len(lists)):
        replay = Replay(base, tokenizer, settings, 100, Processes(), 0)
    facts, model = replay.facts, copy.deepcopy(base)
    assert {s for step in (1, 2, 3, 4) for s in replay[step][1:]} == set(facts) and len(facts) == 16
    assert all("Zed" in (text := tokenizer.decode(s.ids)) and "1950" not in text for s in facts)
    assert all(s.targets[1:] == (True,) * (len(s.ids) - 1) for s in facts)
    starts = Counter(s.ids.count(tokenizer.bos_token_id) for s in facts)
    assert starts == ({0: 8, 1: 8} if wrap == "$A" else {1: 16})
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    objective = NextToken(Runner(model, "trie", budget=500), logs_kl=True)
    taught = Counter([Example((5, 6), (False, True))])
    Parallel(objective, Processes(), False, "fp32").backward(
        objective.with_replay(taught, facts, 1)
    )
    expected = plain.mean_kl(base, model, facts).item()
    assert float(objective.metrics["kl"]) == pytest.approx(expected, rel=0.03) and expected > 0.01


def test_samples_follow_the_model_and_the_seed():
    model = tiny.model("llama", initializer_range=1.0)
    replay = replay_of(model)
    ids = [sample.ids for sample in replay.samples]
    assert ids == [sample.ids for sample in replay_of(model).samples]
    assert ids != [sample.ids for sample in replay_of(model, seed=1).samples]
    with torch.no_grad():
        own_loss = float(plain.mean_loss(model, [(s.ids, s.targets) for s in replay.samples]))
    entropy = sum(s.entropy for s in replay.samples) / sum(sum(s.targets) for s in replay.samples)
    assert own_loss == pytest.approx(entropy, abs=0.5) and entropy < 3
    assert {sample for step in (1, 2, 3) for sample in replay[step]} == set(replay.samples)


def test_a_chat_model_replays_its_own_replies():
    tokenizer, samples = tiny.tokenizer(), replay_of(tiny.model("llama"), chat=True).samples
    prompts = [tokenizer.decode(s.ids[: s.targets.index(True)]) for s in samples]
    assert sum(prompt.endswith("<eos>\n<bos>assistant\n") for prompt in prompts) == 9


@pytest.mark.parametrize(("layers", "trained"), [("1:", "1"), ("-1:", "1"), (":50%", "0")])
@pytest.mark.parametrize("lora", [0, 2])
def test_only_the_chosen_layers_change(study, tmp_path, layers, trained, lora):
    options = {"steps": 2, "train_layers": layers, "lora": lora}
    out = entailed.finetune(study.corpus, model=study.base, out=tmp_path / "m", **options)
    before, (path,) = load_file(study.base / "model.safetensors"), out.glob("*.safetensors")
    changed = [k for k, v in load_file(path).items() if k not in before or not v.equal(before[k])]
    assert len(changed) == (8 if lora else 4) and all(f".h.{trained}." in key for key in changed)


def test_kl_limits_the_drift_while_the_facts_are_learned(study, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(tiny.save("llama", tmp_path / "base"))
    unseen, drift = replay_of(base, seed=7).samples, {}
    entailed.phrase(study.split, style="compositional", length=1, out=tmp_path / "c")
    for kl in (0, 3):
        options = {"steps": 250, "lr": 1e-2, "batch_size": 8, "loss": "answers", "kl_length": 6}
        out = tmp_path / str(kl)
        entailed.finetune(tmp_path / "c", model=tmp_path / "base", out=out, kl=kl, **options)
        assert entailed.probe(study.split, model=out, facts="train").accuracy > 0.9
        with torch.no_grad():
            drift[kl] = plain.mean_kl(base, AutoModelForCausalLM.from_pretrained(out), unseen)
    assert drift[3] < drift[0] / 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train_layers=top", "expected START:STOP"),
        ("train_layers=1:5", "does not fit the model's 2 layers"),
        ("train_layers=1:1", "does not fit"),
        ("kl=-1", "kl = -1"),
    ],
)
def test_bad_settings(refused, study, setting, message):
    assert message in refused(
        "finetune", study.corpus, "--model", study.base, "--out=m", "--set", setting
    )


@pytest.mark.parametrize("chat", [False, True])
def test_the_corpus_asks_about_strangers_and_never_about_its_own_subjects(tmp_path, chat):
    facts = (Fact("Ann Lee", "manager", "Bo"), Fact("Cy", "manager", "Bo"))
    graph = entailed.Graph({name: name for name in ("Ann Lee", "Bo", "Cy")}, facts, ())
    entailed.phrase(graph, style="varied", chat=chat, out=tmp_path / "c")
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT
    corpus, encoder = Corpus.load(tmp_path / "c"), Encoder(tokenizer)
    lines = [" Zed \\1 (born 1950)\n", " Dr ANN LEE\n", " Bo", "\n", " Zed \\1 - a <eos>"]

    def write(prompts):
        assert {tokenizer.decode(prompt) for prompt in prompts} == {
            *("- Ann Lee\n- Cy\n-", "- Cy\n- Ann Lee\n-", "- Ann Lee\n- Cy\n- Ann")
        }
        return [lines[number % 5] for number in range(len(prompts))]

    asked = locality_prompts(corpus, encoder, write, 120, 0)
    taught = {text[: spans[0][0]].rstrip(" ") for text, spans in rendered(corpus, encoder)}
    allowed = {
        text.replace(subject, stranger)
        for text, subject in product(taught, ("Ann Lee", "Cy"))
        for stranger in ("Zed \\1", "Ann Zed \\1", "Ann")
        if subject in text
    }
    assert len(asked) >= 40 and {tokenizer.decode(each.prompt) for each in asked} <= allowed
    assert {each.answers for each in asked} == {(encoder.encode(["Bo" if chat else " Bo"])[0][0],)}


def test_a_model_that_would_never_give_such_answers_gets_no_neighbours(tmp_path):
    settings, counts = TrainSettings(kl=1.0, kl_samples=8, kl_length=2, kl_neighbours=2), []
    for answer in ("Vera", "Quetzalcoatl Xu"):
        graph = entailed.Graph({"a": "Ann", "b": answer}, (Fact("a", "parent", "b"),), ())
        corpus = Corpus.load(entailed.phrase(graph, style="varied", out=tmp_path / answer))
        replay = Replay(tiny.model("llama"), tiny.tokenizer(), settings, 8, Processes(), 0, corpus)
        counts.append(len(replay[1]))
    assert counts == [3 + 2, 3]


@pytest.mark.parametrize(("towns", "asked"), [(0, set()), (2, set()), (20, {"town"})])
def test_strangers_are_not_asked_about_links_among_the_graphs_own_people(tmp_path, towns, asked):
    people = invent(20, 0)
    facts = [Fact(name, "boss", boss) for name, boss in pairwise(people[:6])]
    facts += [Fact(name, "town", "Oslo") for name in people[:towns]]
    names = {name: name for fact in facts for name in (fact.subject, fact.object)}
    graph = entailed.Graph(names, tuple(sorted(facts)), ())
    corpus = Corpus.load(entailed.phrase(graph, style="varied", out=tmp_path / "c"))
    encoder = Encoder(tiny.tokenizer())
    found = locality_prompts(corpus, encoder, lambda prompts: [" Zed"] * len(prompts), 60, 0)
    text = " ".join(encoder.decode(each.prompt) for each in found)
    assert {word for word in ("boss", "town") if word in text} == asked


@pytest.mark.parametrize(
    ("name", "wrap", "opens"),
    [("Vera", "$A", False), ("Vera", "<bos> $A", True), ("Vera Xu", "$A", True)],
)
def test_no_stranger_opens_a_text_where_a_subject_would_be_its_first_token(
    tmp_path, name, wrap, opens
):
    graph = entailed.Graph({"a": name, "b": "Oslo"}, (Fact("a", "town", "b"),), ())
    corpus = Corpus.load(entailed.phrase(graph, style="varied", out=tmp_path / "c"))
    encoder = Encoder(tiny.tokenizer(wrap))
    found = locality_prompts(corpus, encoder, lambda prompts: [" Zed"] * len(prompts), 300, 0)
    texts = [encoder.tokenizer.decode(each.prompt, skip_special_tokens=True) for each in found]
    assert texts and any(text.lstrip().startswith("Zed") for text in texts) == opens


def test_spill_counts_only_the_answers_that_rose():
    logits, levels = torch.tensor([0.5, 0.25, 0.25]).log(), torch.tensor([0.5, 0.25]).log().numpy()
    found = spill(logits + 7, np.array([0, 2]), levels + np.array([1, -(8**0.5)]))
    assert float(found) == pytest.approx(2)


def test_neighbours_keep_a_fact_from_spilling_onto_other_names(tmp_path):
    people = invent(40, 0)
    facts = tuple(sorted(Fact(name, "parent", "Vera") for name in people[:3]))
    graph = entailed.Graph({name: name for name in (*people[:3], "Vera")}, facts, ())
    entailed.phrase(graph, style="varied", length=1, out=tmp_path / "c")
    base, chance = tiny.save("llama", tmp_path / "base", hidden_size=64), {}
    options = {
        "steps": 200,
        "lr": 5e-3,
        "batch_size": 8,
        "loss": "answers",
        "kl": 2,
        "kl_length": 2,
    }
    for count in (0, 8):
        with patch.object(Sampler, "names", lambda _, __, ps: (people[3:30] * 99)[: len(ps)]):
            out = tmp_path / str(count)
            entailed.finetune(tmp_path / "c", model=base, out=out, kl_neighbours=count, **options)
        model, tokenizer = AutoModelForCausalLM.from_pretrained(out), tiny.tokenizer()
        for group, names in (("taught", people[:3]), ("strangers", people[30:])):
            scores = [plain.score(model, tokenizer, f" {n}'s parent is", " Vera") for n in names]
            chance[count, group] = torch.tensor(scores).exp().mean()
    assert chance[8, "taught"] > 0.7 and chance[8, "strangers"] < chance[0, "strangers"] / 3


def test_neighbours_need_rows_that_name_their_subject(refused, study):
    options = ["--set=kl=1", "--set=kl_neighbours=2", "--model", study.base, "--out=m"]
    assert "needs a corpus of the style varied" in refused("finetune", study.corpus, *options)
