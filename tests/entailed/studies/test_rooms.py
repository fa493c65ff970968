"""Rooms from each source, their splits, and the models that see their frames."""

import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import entailed
from finetune.models.scratch import short_rows, untrained
from finetune.models.scratch.shape import Shape
from finetune.objectives.symbolic import RowLoss
from kg.laws import laws_of
from kg.proofs import Prover
from synthetic.rooms.room import MOVES, Room
from tests import plain

FLOOR = {(x, z) for x in range(9) for z in range(9)} - {(6, 6), (6, 7)}
MURAL = np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8)


def after(cell, move):
    end = cell[0] + MOVES[move][0], cell[1] + MOVES[move][1]
    return end if end in FLOOR else cell


def view(cell):
    """A window on a mural, so that every move is exactly a shift of pixels."""
    x, z = cell
    return MURAL[2 * z : 2 * z + 8, x : x + 8]


class Controller:
    """Answers as the documentation of AI2-THOR 5.0 says."""

    stopped = 0

    def __init__(self, scene, gridSize, snapToGrid, width, height, fieldOfView):
        assert (scene, gridSize, snapToGrid) == ("FloorPlan1", 0.25, True)
        self._cell, self._size = None, (width, height)

    def step(self, action, position=None, **pose):
        about, worked = {}, True
        if action == "GetReachablePositions":
            cells = [*sorted(FLOOR), (20, 20)]
            about["actionReturn"] = [{"x": x / 4 - 1e-6, "y": 0.9, "z": z / 4} for x, z in cells]
            return SimpleNamespace(metadata=about)
        if action == "Teleport":
            assert pose == {"rotation": {"x": 0, "y": 0, "z": 0}, "horizon": 0, "standing": True}
            cell = round(position["x"] * 4), round(position["z"] * 4)
            self._cell = cell if (worked := cell in FLOOR) else self._cell
        else:
            move = {"MoveLeft": "L", "MoveRight": "R", "MoveAhead": "F", "MoveBack": "B"}[action]
            worked, self._cell = after(self._cell, move) != self._cell, after(self._cell, move)
        place = {"position": {"x": self._cell[0] / 4, "y": 0.9, "z": self._cell[1] / 4}}
        frame = np.full((*self._size, 3), (*self._cell, 0), np.uint8)
        return SimpleNamespace(frame=frame, metadata={"lastActionSuccess": worked, "agent": place})

    def stop(self):
        Controller.stopped += 1


@pytest.fixture
def recording(tmp_path):
    (folder := tmp_path / "recording").mkdir()
    name = "x{0[0]}z{0[1]}".format
    for cell in FLOOR:
        Image.fromarray(view(cell)).save(folder / f"{name(cell)}.png")
    rows = [f"{name(cell)},{move},{name(after(cell, move))}\n" for cell in FLOOR for move in MOVES]
    (folder / "transitions.csv").write_text("subject,relation,object\n" + "".join(rows))
    places = "".join(f"{name(cell)}\t{cell[0]}\t{cell[1]}\n" for cell in FLOOR)
    (folder / "positions.tsv").write_text("id\tx\tz\n" + places)
    return folder


def test_ai2thor_and_a_folder_give_the_same_room(cli, recording, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai2thor.controller", SimpleNamespace(Controller=Controller))
    cli(*["room", "ai2thor", "--scene", "FloorPlan1", "--pixels", "8", "--out", "thor"])
    cli("room", recording, "--pixels", 8, "--out", "folder")
    thor, folder = Room.load(Path("thor")), Room.load(Path("folder"))
    assert thor.graph.facts == folder.graph.facts and thor.cells == folder.cells
    assert Controller.stopped == 1
    for position, cell in folder.cells.items():
        assert np.array_equal(folder.frames[position], view(cell))
        assert thor.frames[position][0, 0].tolist() == [*cell, 0]


def test_ai2thor_can_render_with_no_display(refused, monkeypatch):
    def controller(platform=None, **_):
        raise RuntimeError(f"no build for {platform}")

    monkeypatch.setitem(sys.modules, "ai2thor.controller", SimpleNamespace(Controller=controller))
    monkeypatch.setitem(sys.modules, "ai2thor.platform", SimpleNamespace(CloudRendering="cloud"))
    assert "no build for cloud" in refused("room", "ai2thor", "--headless", "--out", "r")
    assert "no build for None" in refused("room", "ai2thor", "--out", "r")


def test_a_room_needs_no_floor_plan(recording, tmp_path):
    (recording / "positions.tsv").unlink()
    entailed.room(recording, out=tmp_path / "r")
    assert Room.load(tmp_path / "r").cells == {}


def test_bad_rooms(refused, recording, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai2thor.controller", None)
    assert "[thor] extra" in refused("room", "ai2thor", "--out", "r")
    assert "not pybullet, ai2thor or a folder" in refused("room", "nowhere", "--out", "r")
    (recording / "positions.tsv").write_text("Z;ID;X\n0;x0z0;0\n0.25;x0z1;0\n")
    assert "positions.tsv:3: x and z count cells" in refused("room", recording, "--out", "r")
    (recording / "x0z1.png").unlink()
    assert "no picture named x0z1" in refused("room", recording, "--out", "r")
    with (recording / "transitions.csv").open("a") as file:
        file.write("x3z3,L,x0z0\n")
    assert "from x3z3 has 2 ends" in refused("room", recording, "--out", "r")
    assert "needs a room" in refused("run", "room-frames-small", "--set", "world=inverse")


def test_a_rendered_room_is_seeded_and_blocked_moves_stay_put(tmp_path):
    pytest.importorskip("pybullet")
    from synthetic.rooms.bullet import render

    room, again, other = render(10, 16, 0), render.__wrapped__(10, 16, 0), render(10, 16, 1)
    assert len({frame.tobytes() for frame in room.frames.values()}) == len(room.cells) < 100
    assert all(np.array_equal(room.frames[p], again.frames[p]) for p in room.cells)
    assert room.cells != other.cells
    for start, move, end in room.graph.facts:
        aim = tuple(np.add(room.cells[start], MOVES[move]))
        assert room.cells[end] == (aim if aim in room.cells.values() else room.cells[start])


@pytest.mark.parametrize("seed", range(4))
def test_held_out_moves_keep_clear_of_collisions_and_need_their_law(recording, tmp_path, seed):
    graph = entailed.room(recording, out=tmp_path / "r")
    entailed.split(graph, by_law=True, held_out=0.04, seed=seed).save(tmp_path / "s")
    split = entailed.Split.load(tmp_path / "s")
    assert {"L/R = 1", "F/R = R/F"} <= set(split.constraints)
    assert all(0.5 <= share < 1 for share in split.settings["shares"].values())
    blocked, laws = {s for s, _, o in graph.facts if s == o}, laws_of(split)
    assert min(Counter(laws.values())[law] for law in ("inverse", "commutativity")) >= 4
    for fact, depth in split.held_out.items():
        assert not {fact.subject, fact.object} & blocked
        assert Prover(split).prove(fact).depth == depth
        back = any((o, s) == (fact.subject, fact.object) for s, _, o in split.train)
        assert back == (laws[fact] == "inverse")


def test_a_frames_logit_is_its_distance_from_the_drawn_frame():
    shape = Shape(architecture="transformer", sees="frames", resolution=4, width=8, heads=2)
    model = untrained.build(shape, 9, 0)
    model.show([3, 4, 5, 6], torch.from_numpy(np.stack([view((n, n)) for n in range(4)])))
    ids, hidden = torch.tensor([[3, 1, 2], [6, 2, 2]]), torch.randn(5, 8)
    distances = torch.cdist(model.draw(hidden), model.frames[3:7]).square()
    torch.testing.assert_close(model.closeness(hidden)[:, 3:7], -distances / 2)
    assert model.closeness(hidden)[:, :3].max() < -1000
    fast, own = (f(model, ids, [1, 2]) for f in (short_rows.fastest(model), short_rows.own))
    torch.testing.assert_close(fast, own)
    loss = RowLoss(model, "trie")(ids, torch.tensor([[4, 5], [5, -100]]), [1, 2])["loss"]
    torch.testing.assert_close(loss, -(own[0, 0, 4] + own[1, 0, 5] + own[0, 1, 5]))
    loss.backward()
    assert not model.transformer.wte.weight.grad[3:7].any()


def test_a_study_of_frames(cli, recording):
    cli("room", recording, "--pixels", 8, "--out", "r")
    changes = {"seeds": 0, "steps": 2, "resolution": 8, "arms.pixel-shift.model.resolution": 8}
    run = entailed.run("room-frames-small", graph="r", out="o", set=changes)
    rows = {row["arm"]: row for row in run.rows}
    assert list(rows) == ["untrained", "next-state", "compositional", "pixel-shift"]
    shift = rows["pixel-shift"]
    assert shift["accuracy_inverse"] == shift["accuracy_commutativity"] == 1
    assert 0.8 < shift["train_accuracy"] < 0.9  # A blocked move shifts nothing.
    assert "law" in plain.read_jsonl(Path("o/next-state/seed-0/held-out/queries.jsonl"))[0]
    page = run.report.read_text("utf-8")
    for part in ("The floor plan", "pixel-shift: frames", "pixel-shift minus compositional"):
        assert part in page
    assert "It is not known" not in page
