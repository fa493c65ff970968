"""The Gauss-Newton step, what it is measured by, and the schedule of its pairs."""

from collections import Counter, defaultdict
from functools import partial
from itertools import chain, count
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import entailed
from finetune.gauss_newton import curvature
from finetune.gauss_newton.guards import Watch, make_guards
from finetune.gauss_newton.matrices import Text, find_matrices, weight_of
from finetune.gauss_newton.moment import Moment
from finetune.gauss_newton.regularisation import FAMILIAR
from finetune.gauss_newton.schedule import Schedule
from finetune.gauss_newton.step import Metric, take_step
from finetune.gauss_newton.targets import find_targets
from finetune.models.passes.runner import Runner
from finetune.models.passes.sampling import Sampler
from finetune.models.passes.selfcheck import checked_runner
from finetune.settings import GaussNewtonSettings, TrainSettings
from kg.graph import Fact
from kg.split import Split
from phrasing.content.augmentation import Augmentation
from phrasing.content.settings import CurriculumSettings, Skills
from phrasing.corpora.curriculum import Unit
from phrasing.corpora.graph_curriculum import GraphCurriculum
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.templates import Templates
from phrasing.tokens.anchors import about_others, ordinary
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.exposures import ExposureTokenizer
from phrasing.tokens.packing import lay_out
from tests import plain, tiny

CHILDREN = [("Vera Lind", "Bo Ek"), ("Vera Lind", "Cy Ek"), ("Ines Holm", "Dana Ray")]
SECOND_OF_THE_MLP = {
    "gpt2": "mlp.c_proj",
    "gpt_neox": "dense_4h_to_h",
    "bloom": "dense_4h_to_h",
    "mamba": "out_proj",
    "lfm2": "feed_forward.w2",
}


def lesson_of(chat):
    """A curriculum, and its first exposures as sentences."""
    facts = [Fact(parent, "child", child) for parent, child in CHILDREN]
    facts += [Fact("Vera Lind", "city", "Oslo"), Fact("Ines Holm", "city", "Hull")]
    names = {name: name for fact in facts for name in (fact.subject, fact.object)}
    split = Split.whole(entailed.Graph(names, tuple(sorted(facts)), ()))
    book = Phrasebook.for_corpus(Templates.load(None), split, "varied").in_form(chat)
    content = Augmentation(split, ["paths"], (), 0)
    curriculum = GraphCurriculum(content, book, CurriculumSettings(typed_share=0), Skills())
    (tokenizer := tiny.tokenizer()).chat_template = tiny.CHAT if chat else None
    tokenize = ExposureTokenizer(curriculum.sample, Encoder(tokenizer), "answers")
    units = [at for at, unit in enumerate(curriculum.units) if unit.answers]
    rows = [curriculum.exposure(unit, number) for number in range(3) for unit in units]
    return SimpleNamespace(
        curriculum=curriculum,
        encoder=tokenize.encoder,
        rows=rows,
        exposures=list(map(tokenize, rows)),
    )


def short_and_shared(lesson):
    """Exposures that fit every tiny model, the ones with the most sentences first."""
    short = [own for own in lesson.exposures if max(len(s.example.ids) for s in own) < 120]
    return sorted(short, key=len, reverse=True)


def ready(family):
    model = tiny.model(family).requires_grad_(False)
    matrices = find_matrices(model, TrainSettings())
    for matrix in matrices.values():
        matrix.weight.requires_grad_(True)
    return model, matrices


def some_inverse(size):
    vectors = torch.randn(2 * size, size)
    return (vectors.T @ vectors / size + 0.1 * torch.eye(size)).inverse()


def step_on(weights, metrics, found):
    owners, decreases = (torch.tensor(each, device=weights[0].device) for each in found[1::-1])
    take_step(weights, metrics, found.activations, owners, decreases, ridge=0.15, own_weight=2.0)


def one_row_each(runner, sequences, sharing):
    """Rows so wide that no exposure is split between two."""
    if runner.layout == "rows" or runner.budget < 2000:
        return Runner.lay_out(runner, sequences, sharing)
    return lay_out(sequences, 2000, sharing=sharing)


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
@pytest.mark.parametrize("budget", [130, 2000], ids=["many passes", "one pass"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_step_equals_one_that_forms_each_gradient(family, budget):
    (model, matrices), lesson = ready(family), lesson_of(chat=True)
    second = SECOND_OF_THE_MLP.get(family, "down_proj")
    assert [name.endswith(second) for name in matrices] == [True, True]
    exposures = short_and_shared(lesson)[:3]
    if family in tiny.ROWS_ONLY or budget < 2000:
        # Sentences share tokens only where they are in one row of a trie.
        exposures = [[sentence] for sentence in chain(*exposures)][:5]
    weights = list(map(weight_of, matrices.values()))
    metrics = [Metric(some_inverse(w.shape[1]), some_inverse(w.shape[0])) for w in weights]
    runner = checked_runner(model, "trie", 120, budget=budget)
    anchors = ordinary(lesson.curriculum, lesson.encoder, 0, 0)[:3]
    guards = make_guards(Sampler(model, lesson.encoder, "fp32"), anchors, 2)
    guards = [
        guard._replace(log_odds=tuple(odds + more for odds in guard.log_odds))
        for guard, more in zip(guards, (0.5, 2, -1), strict=True)
    ]
    wanted = plain.gauss_newton_step(
        model, [*matrices.values()], metrics, exposures, guards, FAMILIAR
    )
    before = [weight.clone() for weight in weights]
    with patch.object(runner, "lay_out", partial(one_row_each, runner)):
        found, scores = find_targets(runner, matrices, exposures, guards, FAMILIAR)
    assert scores.drifts[1] >= 2 and scores.drifts[2] == 0
    step_on(weights, metrics, found)
    for weight, old, change in zip(weights, before, wanted, strict=True):
        assert (weight - old - change).norm() < 2e-3 * change.norm()


@pytest.mark.parametrize("chat", [False, True])
def test_a_sentence_knows_its_subject_and_its_other_true_answers(chat):
    lesson = lesson_of(chat)
    for row, sentence in zip(chain(*lesson.rows), chain(*lesson.exposures), strict=True):
        said = lesson.encoder.decode([sentence.example.ids[at] for at in sentence.subject]).strip()
        # A text's very first token is never its own.
        said, name = said.lower(), row.subject[0].lower()
        assert said == name or (sentence.subject.start == 1 and said in name)
        has_sibling = row.path[:2] == ("Vera Lind", "child") and len(row.path) == 3
        assert sum(map(len, sentence.also_true)) == has_sibling


def test_anchors_ask_the_graphs_questions_about_others_only():
    lesson = lesson_of(chat=True)
    names = ["Eva Berg", "Vera Lind", "Bo Ek", ""]
    anchors = about_others(lesson.curriculum, lesson.encoder, lambda _: names, 5, len(names), 0)
    subjects = [lesson.encoder.decode([a.prompt[at] for at in a.subject]) for a in anchors]
    assert len(anchors) == 6 and subjects[-1].strip() == "Eva Berg"
    rows = [row for row in lesson.curriculum.sample.rows if row.subject[0]]
    for anchor, subject in zip(anchors, subjects, strict=True):
        question = lesson.encoder.decode(anchor.prompt)
        assert any(
            row.question.replace(row.subject[0], subject.strip(), 1) in question
            for row in rows
            if row.subject[0] in row.question
        )
        assert "Vera" not in question and "Ines" not in question


def test_no_ordinary_anchor_names_a_taught_subject():
    encoder = Encoder(tiny.tokenizer())

    def about_egypt(subject):
        curriculum = SimpleNamespace(names={subject}, sample=SimpleNamespace(rows=[]))
        anchors = ordinary(curriculum, encoder, 0, 0)
        return ["Egypt" in encoder.decode(anchor.prompt) for anchor in anchors]

    assert any(about_egypt("Chad")) and not any(about_egypt("Egypt"))


def test_every_guard_is_checked_and_one_that_drifts_most_often():
    watch, checked = Watch(30, 2, 0), []
    for step in range(1, 201):
        checked += (due := watch.due(step))
        watch.record(step, due, [3.0 * (guard == 7) for guard in due])
    counts = np.bincount(checked)
    assert len(checked) == 400 and counts.min() >= 5 and counts[7] > 5 * np.median(counts)
    (again := Watch(30, 2, 0)).restore(watch.state())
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


def run(plan, units, is_right):
    """The steps in which each unit was met, until the schedule ends."""
    met = defaultdict(list)
    for step in count(1):
        chosen = plan.units(step)
        assert len(set(chosen)) == len(chosen) > 0
        for unit in chosen:
            met[unit].append(step)
            plan.record(step, unit, [is_right(unit, len(met[unit]))] * (units[unit].answers or 1))
        if plan.is_finished or plan.has_stalled:
            return met


@given(st.lists(st.integers(0, 9), min_size=2, max_size=60), st.integers(5, 80), st.integers(0, 9))
def test_every_unit_is_met_until_it_is_right_and_then_reviewed(needs, batch_size, seed):
    units, settings = [Unit(5, 3)] * len(needs), GaussNewtonSettings(batch_size=batch_size)
    settings = settings.model_copy(update={"open_size": 20})
    plan = Schedule(units, settings, seed)
    met = run(plan, units, lambda unit, exposure: exposure > needs[unit])
    assert plan.is_finished and plan.learned == plan.answers
    assert fmean(len(met[unit]) > need + 1 for unit, need in enumerate(needs)) >= settings.enough
    (again := Schedule(units, settings, seed)).restore(plan.state())
    assert again.is_finished and again.units(9999) == plan.units(9999)


def test_few_units_are_open_at_once_and_later_ones_cost_no_more():
    units, settings = [Unit(8, 5)] * 600, GaussNewtonSettings(batch_size=64)
    met = run(Schedule(units, settings, 0), units, lambda _, exposure: exposure > 3)
    open_at = Counter(step for own in met.values() for step in range(own[0], own[3] + 1))
    assert max(open_at.values()) <= settings.open_size // 8 + 1
    assert sum(map(len, met.values())) < 10 * len(units)


def test_steps_go_to_what_is_still_wrong_until_learning_has_stalled():
    units = [Unit(4, 1)] * 50
    plan = Schedule(units, GaussNewtonSettings(batch_size=32), 0)
    met = run(plan, units, lambda unit, _: unit % 10 > 0)
    assert plan.has_stalled and not plan.is_finished and plan.learned == 45
    assert len(met[10]) > 3 * np.median(list(map(len, met.values())))


def test_a_skill_that_stays_wrong_never_keeps_training_going():
    units, settings = [Unit(4, 3)] * 20 + [Unit(4, 0)] * 5, GaussNewtonSettings(batch_size=32)
    plan = Schedule(units, settings, 0)
    met = run(plan, units, lambda unit, _: unit < 20)
    assert plan.is_finished and all(len(met[at]) >= settings.skill_exposures for at in (20, 24))


def test_an_update_spends_its_steps_on_what_changed():
    units = [Unit(8, 5, is_known=at % 20 > 0) for at in range(400)]
    plan = Schedule(units, GaussNewtonSettings(batch_size=64), 0)
    met = run(plan, units, lambda unit, exposure: units[unit].is_known or exposure > 3)
    assert plan.is_finished and sum(map(len, met.values())) < len(units)


def test_a_stride_of_layers_is_counted_from_the_top():
    assert list(TrainSettings(train_layers="20%::2").layers_of(30)) == list(range(7, 30, 2))
    assert list(TrainSettings(train_layers="20%::2").layers_of(2)) == [1]


@pytest.mark.gpu
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_step_on_a_gpu_equals_one_on_the_cpu(family):
    exposures, changes = short_and_shared(lesson_of(chat=True))[:3], []
    for device in ("cpu", "cuda"):
        model, matrices = ready(family)
        runner = checked_runner(model.to(device), "trie", 120)
        weights = list(map(weight_of, matrices.values()))
        metrics = [Metric(*(some_inverse(n).to(device) for n in w.shape[::-1])) for w in weights]
        before = weights[0].clone()
        step_on(weights, metrics, find_targets(runner, matrices, exposures, [], FAMILIAR)[0])
        changes.append((weights[0] - before).cpu())
    assert (changes[0] - changes[1]).norm() < 0.02 * changes[0].norm()
