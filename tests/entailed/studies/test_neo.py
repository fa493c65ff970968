"""NEO and its baselines: the loss, the inference, and whole runs."""

import csv
import json
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import entailed
from entailed.studies.programs.episodes import Task
from entailed.studies.programs.settings import TaskSettings
from finetune.adamw import Trainer
from finetune.models.neo.codecs import Codec, Space
from finetune.models.neo.in_context import InContext
from finetune.models.neo.model import ContMono, Neo, Reading
from finetune.models.neo.networks import attend
from finetune.models.neo.quantizer import Quantizer
from finetune.models.neo.settings import CodecShape, NeoShape
from finetune.small_trainer import seeded
from probes.programs import metrics as programs
from probes.programs import read_back, solving
from synthetic.monoids import monoid
from tests import plain
from tests.helpers import load_recipe

ARMS = ["neo", "neo-s", "disc-mono", "cont-mono", "cont-mono-opt", "transformer"]
TINY = {"seeds": 0, "steps": 2, "batch_size": 4, "pretrain_steps": 1, "pretrain_batch": 4}
TINY |= {"episodes": 8, "tests": 2}


def small(kind=Neo, symbols=3, **shape):
    space = Space((2, 2), symbols) if symbols else Space((2, 2, 3), 0)
    codec = seeded(0, lambda: Codec(CodecShape(state=4, channels=8), space))
    sizes = NeoShape(programmer_width=8, executor_width=8, **shape)
    return seeded(1, lambda: kind(sizes, space if kind is InContext else codec))


def observed(model, count, seed):
    generator = torch.Generator().manual_seed(seed)
    shape, values = (count, *model.space.shape), model.space.symbols or 256
    return torch.randint(values, shape, generator=generator, dtype=torch.uint8)


@pytest.mark.parametrize("over", ["all", "all-by-length"])
def test_the_loss_equals_one_pair_at_a_time(over):
    model = small(grounding_over=over, penalty=1.001, tau_end=0.3, vq=0.7, grounding=0.4)
    codec, x, y = model.codec, observed(model, 40, 0), observed(model, 40, 1)
    y[:9] = model.space.snap(codec.decode(codec.encode(x[:9])))
    noise, expected, lengths = seeded(0, lambda: torch.randn(40, 4, 6)), 0, []
    for row in range(40):
        state, goal, steps = codec.encode(x[None, row]), codec.encode(y[None, row]), []
        for k in range(4):
            u = functional.normalize(model.programmer(torch.cat([state.detach(), goal], 1)))
            book = functional.normalize(model.quantizer.book)
            e = book[None, (0.3 * noise[row, k] - (u - book).square().sum(1)).argmax()]
            state = model.executor(state, u + (e - u).detach())
            decoded = codec.decode(state)
            miss = functional.cross_entropy(decoded, y[None, row].long())
            gap = functional.mse_loss(state, codec.encode(decoded.argmax(1)).detach())
            vq = 0.25 * functional.mse_loss(u, e.detach()) + functional.mse_loss(u.detach(), e)
            steps.append((miss, vq, gap, (decoded.argmax(1) == y[row]).all()))
        exact = [k for k in range(4) if steps[k][3]]
        best = exact[0] if exact else min(range(4), key=lambda k: 1.001 ** (k + 1) * steps[k][0])
        gaps = sum(step[2] for step in steps) / (1 if over == "all" else best + 1)
        expected = expected + steps[best][0] + 0.7 * steps[best][1] + 0.4 * gaps
        lengths.append(best + 1)
    found = model(codec.encode(x), codec.encode(y), y, noise, **model.schedule(0.2))
    assert found["length"] == sum(lengths) and len(set(lengths)) > 1
    trained = [p for p in model.parameters() if p.requires_grad]
    both = ((loss, torch.autograd.grad(loss, trained)) for loss in (found["loss"], expected))
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-3)


def test_an_exact_step_overrides_the_description_length():
    distances = torch.tensor([[0.5, 0.2, 0.1, 0.102]] * 2)
    exact = torch.tensor([[False, True, True, False], [False] * 4])
    assert small().last_steps(Reading(None, distances, exact)).tolist() == [1, 3]
    assert small(penalty=1.01).last_steps(Reading(None, distances, exact)).tolist() == [1, 2]


def test_a_running_codebook_follows_what_chose_it():
    quantizer = Quantizer(3, 2, 0.5)
    unused = quantizer.book[2].clone()
    proposals, chosen = (
        torch.tensor([[1.0, 0], [0, 1], [0, -1], [1, 1]]),
        torch.tensor([0, 0, 1, 2]),
    )
    for _ in range(30):
        quantizer.follow(proposals, chosen, chosen < 2)
    torch.testing.assert_close(quantizer.book, torch.tensor([[0.5, 0.5], [0, -1], [*unused]]))


def test_attending_to_one_code_equals_the_decoder_layer():
    layer = seeded(0, lambda: torch.nn.TransformerDecoderLayer(8, 2, 16, 0.0, batch_first=True))
    hidden, memory = seeded(1, lambda: torch.randn(5, 4, 8)).split([3, 1], 1)
    seeded(2, lambda: [torch.nn.init.normal_(each, std=0.5) for each in layer.parameters()])
    ends = attend(layer, hidden, memory), layer(hidden, memory)
    both = ((end, torch.autograd.grad(end.sin().sum(), layer.parameters())) for end in ends)
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-3)


def test_the_grid_networks_have_the_papers_sizes():
    settings = load_recipe("neo-grid").arms[0].settings
    model = Neo(settings.model, Codec(settings.codec, Space((10, 10), 9)))
    parts = model.programmer, model.executor
    assert [sum(p.numel() for p in part.parameters()) // 1000 for part in parts] == [59, 93]


@pytest.mark.parametrize("symbols", [3, 0])
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (Neo, programs.Method(3, True)),
        (Neo, programs.Method(3, False, 5, 1.0)),
        (ContMono, programs.Method(1, False, refine=(2, 0.1))),
        (InContext, programs.Method(1, False)),
    ],
    ids=["neo", "neo-s", "cont-mono-opt", "transformer"],
)
def test_the_querys_target_never_influences_a_prediction(kind, method, symbols, monkeypatch):
    model, scored = small(kind, symbols).eval(), []
    x, y, query, *targets = (observed(model, 12, seed) for seed in range(5))
    score = programs.score
    monkeypatch.setattr(programs, "score", lambda *a: scored[-1].append(a[1:]) or score(*a))
    for target in targets:
        scored.append([])
        programs.records(model, programs.TestSet(x, y, query, target, ["p"] * 12), method, 0)
    (given, true), (given_again, true_again) = (zip(*calls, strict=True) for calls in scored)
    assert all(map(torch.equal, given, given_again))
    assert not all(map(torch.equal, true, true_again))


class Counter3(Neo):
    """States 0 to 19. Code 0 adds one, code 1 adds three, and code 2 does nothing."""

    def __init__(self):
        codec = Codec(CodecShape(network="embedding", state=20), Space((1, 1), 20))
        super().__init__(NeoShape(codes=3, code_size=3), codec)
        for weight in (codec.encoder[1].weight, codec.decoder[1].weight, self.quantizer.book):
            weight.data = torch.eye(len(weight))
        codec.decoder[1].bias.data.zero_()
        self.executor.forward = lambda s, z: (
            s.roll(1, 1) * z[:, :1] + s.roll(3, 1) * z[:, 1:2] + s * z[:, 2:]
        )

    def propose(self, states, goal):
        return torch.eye(3)[[0]].expand(len(states), -1)


def test_a_model_with_known_codes_gets_the_scores_it_should():
    model, x = Counter3(), torch.arange(4)[:, None, None]
    jumps = torch.tensor([1, 2, 6, 11])[:, None, None]
    tests = programs.TestSet(x, x + jumps, x + 4, x + 4 + jumps, ["p"] * 4)
    greedy = programs.records(model, tests, programs.Method(3, True), 0)
    assert [(r["transfer"], r["explain"]) for r in greedy] == [(1, 1), (1, 1), (0, 0), (0, 0)]
    assert [r["codes"] for r in greedy[:2]] == [[0], [0, 0]]
    sampled = programs.records(model, tests, programs.Method(3, True, 300, 2.0), 0)
    assert [r["transfer"] for r in sampled] == [1, 1, 1, 0] and sampled[2]["codes"] == [1, 1]
    assert list(sampled[2]["by_budget"]) == [str(b) for b in solving.budgets(300)]
    found = programs.alignment(model, {"one": (x, x + 1), "two": (x, x + 2), "three": (x, x + 3)})
    assert found["matrix"] == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]
    assert found["primitiveness"] == pytest.approx(2 / 3)


def test_reading_back_finds_the_worlds_constraint_and_nothing_less():
    world = monoid("commutativity", 81, 0)
    ids = list(world.entities)
    ahead, right = ([ids.index(o) for _, r, o in world.facts if r == action] for action in "FR")
    mixed = [
        [pair[(at * at // 3 + side) % 2] for at, pair in enumerate(zip(ahead, right, strict=True))]
        for side in (0, 1)
    ]
    found = [
        read_back.compare(world, read_back.learned_graph(world, dict(enumerate(moves))))
        for moves in ([right, range(81), ahead], mixed, [range(81), ahead])
    ]
    assert [each["found_constraints"] for each in found] == [True, False, False]
    assert found[0]["moves_recovered"] == 1 and found[2]["moves_recovered"] == 0.5


@pytest.mark.parametrize("name", ["grid", "arithmetic", "image"])
def test_a_paper_size_recipe_runs_a_few_steps(name, tmp_path, monkeypatch):
    monkeypatch.setattr("entailed.studies.programs.job._VALIDATED", 2)
    monkeypatch.setattr("entailed.studies.programs.episodes._PRIMITIVE_PAIRS", 2)
    monkeypatch.setattr("synthetic.programs.images.GENERATED", 40)
    changes = {**TINY, "pictures": "generated", "arms.neo-s.probe.samples": 2, "longest_test": 2}
    changes["arms.cont-mono-opt.probe.refine_steps"] = 1
    only = ARMS if name == "arithmetic" else ARMS[:1]
    run = entailed.run(f"neo-{name}", out=tmp_path, only=only, set=changes)
    assert [row["arm"] for row in run.rows] == only
    assert all(0 <= row[f"transfer_{s}"] <= 1 for row in run.rows for s in ("id", "comp", "len"))
    assert "neo: queries, step by step" in run.report.read_text("utf-8")


@pytest.mark.parametrize("hard", [True, False])
def test_validation_grounds_as_it_is_told(hard, tmp_path, monkeypatch):
    monkeypatch.setattr("entailed.studies.programs.job._VALIDATED", 3)
    records, asked = programs.records, set()

    def watched(model, tests, method, seed):
        asked.add((len(tests.programs), method.hard))
        return records(model, tests, method, seed)

    monkeypatch.setattr(programs, "records", watched)
    entailed.run("neo-monoid", out=tmp_path, only="neo", set=TINY | {"validate_hard": hard})
    assert asked == {(3, hard), (2, True), (2, False)}


def test_a_run_resumes_shares_weights_and_keeps_the_best_step(cli, refused, monkeypatch):
    changes = {**TINY, "steps": 6, "probe_every": 1, "save_every": 2, "ema": 0.9, "episodes": 50}
    line = ["run", "neo-monoid", *(f"--set={key}={value}" for key, value in changes.items())]
    figures, step, steps = [0, 0.1, 0.2, 0.9, 0.3, 0.2, 0.1], Trainer.step, []
    records = programs.records

    def validated(model, tests, *rest):
        if len(tests.programs) > 2:
            trained = Task(TaskSettings(family="monoid", alpha=0.66), 0)._programs["train"]
            assert {tuple(name.split()) for name in tests.programs} <= set(trained)
            return [{"transfer": figures[steps[-1]]}]
        return records(model, tests, *rest)

    monkeypatch.setattr(programs, "records", validated)
    monkeypatch.setattr(Trainer, "step", lambda self, n: steps.append(n) or step(self, n))
    assert "found_constraints" in cli(*line, "--out=whole").out
    assert steps == [1, 1, 2, 3, 4, 5, 6]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda s, n: steps.append(n) or step(s, n // (n < 4)))
        cli(*line, "--out=cut")
    cli(*line, "--out=cut")
    whole, cut = (Path(name, "neo/seed-0") for name in ("whole", "cut"))
    record = json.loads((cut / "model/finetune.json").read_text())
    assert (record["resumed_from"], record["chosen_step"]) == (2, 3)
    assert (whole / "scores/records.jsonl").read_bytes() == (
        cut / "scores/records.jsonl"
    ).read_bytes()
    logs = (plain.read_jsonl(folder / "model/train.jsonl") for folder in (whole, cut))
    assert len({tuple(line["loss"] for line in log) for log in logs}) == 1
    assert entailed.Graph.load(cut / "learned").relations[0].startswith("code")
    with Path("cut/results.csv").open() as file:
        assert {"transfer_id", "transfer_comp", "transfer_len"} < next(csv.DictReader(file)).keys()
    assert "model.codes = 3, not 4" in refused(*line, "--out=cut", "--set=codes=4")
    assert "another kind" in refused("run", "mechanisms", "--out=cut")
    assert "unknown key 'train.lora'" in refused(*line, "--set=train.lora=4")
    assert "2 jobs" in cli(*line, "--dry-run").out
