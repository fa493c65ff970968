"""The program-induction tasks, against their definitions."""

import colorsys

import numpy as np
import pytest
from PIL import Image

import entailed
from entailed.studies.programs.episodes import Task
from entailed.studies.programs.settings import TaskSettings
from finetune.models.scratch.untrained import word_tokenizer
from phrasing.tokens.encoder import Encoder
from synthetic.monoids import monoid
from synthetic.programs import images
from synthetic.programs.arithmetic import Arithmetic, multiplier
from synthetic.programs.family import PARTS
from synthetic.programs.grids import Grids
from synthetic.programs.states import States

WORLD = monoid("commutativity", 81, 0)
FAMILIES = {
    "grid": Grids(30, 8, 0),
    "arithmetic": Arithmetic(5, 0),
    "image": images.Images(images.generated(300, 4, 0), 0),
    "monoid": States(WORLD, 0),
}


def step(family, x, primitive):
    if family == "grid":
        moved = np.roll(x, 1 if primitive in "DR" else -1, 0 if primitive in "UD" else 1)
        assert np.ptp(moved.nonzero(), axis=1).tolist() == np.ptp(x.nonzero(), axis=1).tolist()
        return moved
    if family == "arithmetic":
        product = int("".join(map(str, x[:, 0]))) * int(primitive[1:])
        return np.array([[int(digit)] for digit in f"{product:05}"])
    if family == "monoid":
        ids = list(WORLD.entities)
        (end,) = (o for s, r, o in WORLD.facts if (s, r) == (ids[x.item()], primitive))
        return np.array([[ids.index(end)]])
    return images.EDITS[primitive](x[None])[0]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("grid", (24, 120, 11, 18)), ("arithmetic", (34, 175, 18, 26)), ("image", (39, 231, 18, 28))],
)
def test_the_benchmarks_programs(name, sizes):
    family = FAMILIES[name]
    splits = [family.programs(alpha, 0) for alpha in (0.33, 0.66, 0.5, 1)]
    assert (len(family.short), len(family.long), *(len(s["train"]) for s in splits[:2])) == sizes
    for split in splits:
        assert sorted(split["train"] + split["comp"]) == sorted(family.short)
        assert set(family.anchors) <= set(split["train"])
    assert not splits[-1]["comp"]
    if name == "arithmetic":
        assert sorted(map(multiplier, splits[1]["comp"])) == [3, 10, 15, 20, 28, 42, 45, 147]


@pytest.mark.parametrize("name", FAMILIES)
def test_episodes_follow_their_programs_and_tests_have_new_inputs(name):
    family, rng, inputs = FAMILIES[name], np.random.default_rng(0), {}
    for part, programs in family.programs(0.33, 0).items():
        drawn = family.episodes(programs, 400 if part in PARTS else 60, part, rng)
        assert len(drawn.programs) >= 55 and set(drawn.programs) <= set(programs)
        inputs[part] = set()
        for *pairs, program in zip(*drawn, strict=True):
            assert not np.array_equal(pairs[0], pairs[2])
            for x, y in (pairs[:2], pairs[2:]):
                inputs[part].add((program, x.tobytes()))
                for primitive in program:
                    x = step(name, x, primitive)
                assert np.array_equal(x, y)
    assert sum(map(len, inputs.values())) == len(set().union(*inputs.values()))
    if name == "image":
        trained = {x for _, x in inputs.pop("train")}
        assert not trained & {x for some in inputs.values() for _, x in some}


def test_blobs_are_as_specified():
    for grid in Grids(200, 8, 1).observations(300, np.random.default_rng(0)):
        filled = np.pad(grid > 0, 1).astype(int)
        around = sum(np.roll(filled, by, axis) for by in (1, -1) for axis in (0, 1))
        assert (
            6 <= filled.sum() <= 20 and around[filled > 0].min() >= 2 and len(np.unique(grid)) == 2
        )


def test_the_edits():
    x = np.random.default_rng(0).integers(256, size=(1, 4, 4, 3), dtype=np.uint8)
    edited = {name: edit(x)[0].astype(int) for name, edit in images.EDITS.items()}
    hue, *rest = colorsys.rgb_to_hsv(*x[0, 1, 2] / 255)
    turned = np.array(colorsys.hsv_to_rgb((hue + 0.3) % 1, *rest)) * 255
    assert np.abs(edited["h+"][1, 2] - turned).max() <= 0.51
    for name, corner in {"r": (0, 3), "H": (0, 3), "V": (3, 0)}.items():
        assert (edited[name][0, 0] == x[0][corner]).all()
    assert (edited["m"][:2, :2] == 128).all() and (edited["m"][2:] == x[0, 2:]).all()
    assert edited["b+"].max() == 255 and np.abs(2 * edited["b-"] - x[0]).max() <= 1


def test_symbols_get_the_symbolic_tokenizers_ids():
    task = Task(TaskSettings(family="arithmetic", digits=4, tests=5), 0)
    encoder = Encoder(word_tokenizer("0123456789", symbolic=True))
    for observed in task.episodes("id").query_y[..., 0].tolist():
        (ids,) = encoder.encode(["\t".join(task.symbols[at] for at in observed)])
        assert ids == tuple(at + 1 for at in observed)


def test_pictures_come_from_cifar_a_folder_or_the_generator(tmp_path, monkeypatch):
    import datasets

    made = images.generated(20, 8, 0)
    stand_in = datasets.Dataset.from_dict({"img": [Image.fromarray(each) for each in made]})
    monkeypatch.setattr(datasets, "load_dataset", lambda name, split: stand_in)
    assert np.array_equal(images.load_pictures("cifar10", 8, 0)[0], made)
    monkeypatch.setattr(datasets, "load_dataset", lambda name, split: open(tmp_path / "offline"))  # noqa: SIM115
    with pytest.raises(entailed.InputError, match="pictures=generated"):
        images.load_pictures("cifar10", 2, 0)
    for at, picture in enumerate([*made, made[0]]):
        Image.fromarray(picture).save(tmp_path / f"{at}.png")
    assert images.load_pictures(str(tmp_path), 4, 0)[0].shape == (20, 4, 4, 3)
    (tmp_path / "7.png").write_text("not a picture")
    with pytest.raises(entailed.InputError, match=r"7\.png: not a readable"):
        images.load_pictures(str(tmp_path), 4, 0)
