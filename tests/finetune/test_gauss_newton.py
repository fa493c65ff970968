"""The Gauss-Newton step, what it is measured by, and the schedule of its pairs."""

from itertools import chain
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import entailed
from finetune.gauss_newton import curvature, goals, schedule
from finetune.gauss_newton.guards import Watch, make_guards
from finetune.gauss_newton.matrices import Text, find_matrices, weight_of
from finetune.gauss_newton.moment import Moment
from finetune.gauss_newton.regularisation import FAMILIAR
from finetune.gauss_newton.schedule import Schedule
from finetune.gauss_newton.step import Metric, take_step
from finetune.models.selfcheck import checked_runner
from finetune.settings import TrainSettings
from kg.graph import Fact
from kg.split import Split
from phrasing.corpora.corpus import Corpus, Drill
from phrasing.corpora.styles import chat_rows
from phrasing.sentences.templates import Templates
from phrasing.tokens.anchors import about_others, ordinary
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.examples import encode
from phrasing.tokens.qa_pairs import TokenizedPairs
from tests import plain, tiny
from tests.helpers import phrased

CHILDREN = [("Vera Lind", "Bo Ek"), ("Vera Lind", "Cy Ek"), ("Ines Holm", "Dana Ray")]
SECOND_OF_THE_MLP = {
    "gpt2": "mlp.c_proj",
    "gpt_neox": "dense_4h_to_h",
    "bloom": "dense_4h_to_h",
    "mamba": "out_proj",
    "lfm2": "feed_forward.w2",
}


def pairs_of(chat):
    facts = tuple(Fact(parent, "child", child) for parent, child in CHILDREN)
    split = Split.whole(entailed.Graph({n: n for pair in CHILDREN for n in pair}, facts, ()))
    rows = phrased(split, "varied", Templates(), chat)
    corpus = Corpus.of(list(chat_rows(rows, "weight", "path") if chat else rows), "corpus")
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT if chat else None
    encoder = Encoder(tokenizer)
    return TokenizedPairs(corpus, encode(corpus, encoder, "answers"), encoder)


def ready(family):
    model = tiny.model(family).requires_grad_(False)
    matrices = find_matrices(model, TrainSettings())
    for matrix in matrices.values():
        matrix.weight.requires_grad_(True)
    return model, matrices


def some_inverse(size):
    vectors = torch.randn(2 * size, size)
    return (vectors.T @ vectors / size + 0.1 * torch.eye(size)).inverse()


def whole_of(moment):
    size = moment.strips[-1].shape[1]
    lower = torch.cat([torch.nn.functional.pad(s, (0, size - s.shape[1])) for s in moment.strips])
    return lower.tril() + lower.tril(-1).T


@given(st.integers(1, 12), st.integers(1, 14))
def test_a_moment_in_strips_is_the_sum_of_outer_products(size, rows):
    vectors = torch.randn(20, size, generator=torch.Generator().manual_seed(size))
    with patch("finetune.gauss_newton.moment._STRIP", rows):
        moment = Moment.zero(size, vectors.device)
    for part in vectors.split(13):
        moment.add(part)
    whole, before = vectors.T @ vectors, whole_of(moment)
    found = moment.inverse(0.5).float()
    assert whole_of(moment).equal(before)
    assert torch.allclose(found, (whole + 0.5 * torch.eye(size)).inverse(), atol=1e-5)
    assert torch.allclose(whole_of(moment), whole, atol=1e-4)
    assert moment.mean_diagonal() == pytest.approx(float(whole.diagonal().mean()), rel=1e-5)


@patch("finetune.gauss_newton.step._BLOCK", 50)
@pytest.mark.parametrize("budget", [70, 2000], ids=["many passes", "one pass"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_step_equals_one_that_forms_each_gradient(family, budget):
    (model, matrices), pairs = ready(family), pairs_of(chat=True)
    assert [name.endswith(SECOND_OF_THE_MLP.get(family, "down_proj")) for name in matrices] == [
        1,
        1,
    ]
    wordings = [pairs.wording(rows[at]) for rows in pairs.rows[:3] for at in (0, 3)]
    weights = list(map(weight_of, matrices.values()))
    metrics = [Metric(some_inverse(w.shape[1]), some_inverse(w.shape[0])) for w in weights]
    runner = checked_runner(model, "trie", pairs.longest, budget=budget)
    anchors = ordinary(pairs.corpus, pairs.encoder, 0, 0)[:3]
    guards = make_guards(runner, [anchors[0]._replace(reply=(5, 6)), *anchors[1:]])
    guards = [
        guard._replace(log_odds=tuple(odds + more for odds in guard.log_odds))
        for guard, more in zip(guards, (0.5, 2, -1), strict=True)
    ]
    wanted = plain.gauss_newton_step(
        model, [*matrices.values()], metrics, wordings, guards, FAMILIAR
    )
    before = [weight.clone() for weight in weights]
    found = goals.find_goals(runner, matrices, wordings, guards, FAMILIAR)
    assert found.drifts[0] >= 0.5 and found.drifts[1:] == pytest.approx([2, 0], abs=1e-3)
    take_step(weights, metrics, found.flows, found.owners, found.falls)
    for weight, old, change in zip(weights, before, wanted, strict=True):
        assert (weight - old - change).norm() < 2e-3 * change.norm()


@pytest.mark.parametrize("chat", [False, True])
def test_a_wording_knows_its_subject_and_its_other_true_answers(chat):
    pairs = pairs_of(chat)
    decode, rows = pairs.encoder.decode, pairs.corpus.rows
    for number, row in enumerate(rows):
        wording = pairs.wording(number)
        said = decode([wording.example.ids[at] for at in wording.subject]).strip()
        # A text's very first token is never its own.
        assert said == row.subject[0] or (wording.subject.start == 1 and said in row.subject[0])
        has_sibling = row.path[0] == "Vera Lind" and len(row.path) == 3
        assert sum(map(len, wording.also_true)) == has_sibling
    assert sorted(number for each in pairs.rows for number in each) == list(range(len(rows)))
    assert all(len({rows[number].path for number in each}) == 1 for each in pairs.rows)


def test_anchors_ask_the_graphs_questions_about_others_only():
    pairs = pairs_of(chat=True)
    names = ["Eva Berg", "Vera Lind", "Bo Ek", ""]
    anchors = about_others(pairs.corpus, pairs.encoder, lambda _: names, 5, len(names), 0)
    subjects = [pairs.encoder.decode([a.prompt[at] for at in a.subject]) for a in anchors]
    assert len(anchors) == 6 and subjects[-1].strip() == "Eva Berg"
    for anchor in anchors:
        question = pairs.encoder.decode(anchor.prompt)
        assert "child" in question.lower() and "Vera" not in question and "Ines" not in question


def test_no_ordinary_anchor_names_a_taught_subject():
    encoder = Encoder(tiny.tokenizer())

    def about_egypt(subject):
        corpus = SimpleNamespace(
            rows=[SimpleNamespace(subject=(subject, "capital"), is_plain_question=True)]
        )
        anchors = ordinary(corpus, encoder, 0, 0)
        return ["Egypt" in encoder.decode(anchor.prompt) for anchor in anchors]

    assert any(about_egypt("Chad")) and not any(about_egypt("Egypt"))


def test_every_guard_is_checked_and_one_that_drifts_most_often():
    watch, checked = Watch(30, 12, 0), []
    for step in range(1, 201):
        checked += (due := watch.due(step))
        watch.record(step, due, [3.0 * (guard == 7) for guard in due])
    counts = np.bincount(checked)
    assert len(checked) == 400 and counts.min() >= 5 and counts[7] > 5 * np.median(counts)
    (again := Watch(30, 12, 0)).restore(watch.state())
    assert again.due(201) == watch.due(201)


def no_bar(_):
    return lambda *_: None


def test_the_inputs_factor_is_their_mean_outer_product_without_first_tokens():
    model, matrices = ready("llama")
    texts = [Text(ids, 1, range(1, len(ids))) for ids in [(5, 6, 7, 8), (5, 6, 9), (3, 4)]]
    with (
        patch.object(curvature, "write_texts", return_value=texts),
        patch("finetune.gauss_newton.moment._STRIP", 7),
    ):
        found = curvature.measure(model, Encoder(tiny.tokenizer()), matrices, "fp32", no_bar)
    seen = []
    with list(matrices.values())[-1].register_forward_hook(
        lambda _, x, y: seen.append(x[0][0, 1:])
    ):
        for text in texts:
            model(input_ids=torch.tensor([text.ids]))
    inputs = torch.cat(seen).detach()
    of_inputs, of_outputs = whole_of(found.inputs[-1]), whole_of(found.outputs[-1])
    assert torch.allclose(of_inputs, inputs.T @ inputs / len(inputs), atol=1e-4)
    assert torch.linalg.matrix_rank(of_outputs, hermitian=True, rtol=1e-5) == len(inputs)


@patch("finetune.gauss_newton.moment._STRIP", 3)
def test_curvature_is_cached_by_revision_and_rebuilt_when_damaged_or_stale(tmp_path, monkeypatch):
    monkeypatch.setenv("ENTAILED_CACHE", str(tmp_path))
    (model, matrices), encoder = ready("llama"), Encoder(tiny.tokenizer())
    measured = curvature.measure(model, encoder, matrices, "fp32", no_bar)

    def is_measured(revision):
        with patch.object(curvature, "measure", return_value=measured) as measure:
            found = curvature.cached_curvature(model, encoder, matrices, [revision], "fp32", no_bar)
        assert all(map(torch.equal, *(map(whole_of, chain(*each)) for each in (found, measured))))
        return measure.called

    assert is_measured("one") and not is_measured("one") and is_measured("two")
    one, two = sorted((tmp_path / "curvature").iterdir())
    whole = one.read_bytes()
    for spoilt in (b"", whole[:-9], whole[:-9] + bytes(9), two.read_bytes()):
        one.write_bytes(spoilt)
        assert is_measured("one") and not is_measured("one")
    monkeypatch.setenv("ENTAILED_CACHE", str(one))
    assert is_measured("one")


def run(plan, is_right):
    """The rows that each pair was met in, until the schedule ends."""
    met = {}
    for step in range(1, plan.most_steps + 1):
        pairs = plan.pairs(step)
        assert len(set(pairs)) == len(pairs) > 0
        for pair in pairs:
            met.setdefault(pair, []).append(plan.row(pair))
        plan.record(step, pairs, [is_right(pair, len(met[pair])) for pair in pairs])
        if plan.is_finished:
            break
    return met


@given(st.lists(st.integers(0, 9), min_size=2, max_size=60), st.integers(1, 20), st.integers(0, 9))
def test_every_pair_is_met_until_it_is_right_in_fresh_wordings(needs, batch_size, seed):
    rows = [range(20 * pair, 20 * pair + 20) for pair in range(len(needs))]
    plan = Schedule(rows, batch_size, seed)
    met = run(plan, lambda pair, meeting: meeting > needs[pair])
    assert plan.is_finished is True
    for pair, need in enumerate(needs):
        first = met[pair][: need + schedule.STREAK]
        assert len(set(first)) == need + schedule.STREAK and first[-1] == rows[pair][0]
    (again := Schedule(rows, batch_size, seed)).restore(plan.state())
    assert again.is_finished and again.pairs(999) == plan.pairs(999)


def test_steps_go_to_what_is_still_wrong_and_end_at_the_cap():
    plan = Schedule([[pair] for pair in range(50)], 8, 0)
    met = run(plan, lambda pair, _: pair != 7)
    counts = [len(met[pair]) for pair in range(50)]
    assert not plan.is_finished and plan.learned == 49
    assert sum(counts) == 50 * schedule.MOST_MEETINGS and counts[7] > 5 * np.median(counts)


def test_a_stride_of_layers_is_counted_from_the_top():
    assert list(TrainSettings(train_layers="20%::2").layers_of(30)) == list(range(7, 30, 2))
    assert list(TrainSettings(train_layers="20%::2").layers_of(2)) == [1]


def test_a_miss_in_a_hasty_wording_or_a_skill_never_keeps_training_going():
    """Pairs 0 to 19 are facts whose odd rows are hasty, and the other five are skills."""
    rows = [range(10 * pair, 10 * pair + 10) for pair in range(25)]
    drills = [Drill("", "", row % 2 == 1 or row >= 200, False) for row in range(250)]
    plan = Schedule(rows, 8, 0, drills)
    for step in range(1, plan.most_steps):
        pairs = plan.pairs(step)
        plan.record(step, pairs, [not drills[plan.row(pair)].skill for pair in pairs])
        if plan.is_finished:
            break
    assert step == -(-schedule.SKILL_MEETINGS * 25 // 8) + schedule.SETTLING and plan.learned == 20


@pytest.mark.gpu
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_step_on_a_gpu_equals_one_on_the_cpu(family):
    pairs, changes = pairs_of(chat=True), []
    wordings = [pairs.wording(rows[0]) for rows in pairs.rows[:3]]
    for device in ("cpu", "cuda"):
        model, matrices = ready(family)
        runner = checked_runner(model.to(device), "trie", pairs.longest)
        weights = list(map(weight_of, matrices.values()))
        metrics = [Metric(*(some_inverse(n).to(device) for n in w.shape[::-1])) for w in weights]
        before, found = (
            weights[0].clone(),
            goals.find_goals(runner, matrices, wordings, [], FAMILIAR),
        )
        take_step(weights, metrics, found.flows, found.owners, found.falls)
        changes.append((weights[0] - before).cpu())
    assert (changes[0] - changes[1]).norm() < 0.02 * changes[0].norm()
