"""`teach` on tiny random models. test_teach_pretrained.py shows what a real one learns."""

import json
import re
import shlex
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file

import entailed
from entailed import display
from entailed.reporting.taught import Taught
from entailed.studies.facts.teaching.exam import Exam
from finetune.gauss_newton.trainer import GaussNewton
from kg.graph import Fact
from tests import plain, tiny

BOSSES = {"Bo": "Ann", "Cy": "Ann", "Di": "Bo", "<b>Ed": "Cy"}
SHEET = "Boat,Captain,Fare\nGrey Heron,Ilsa Dorn,$14.50\nGrey Tern,Tom Wren,$9.75\n"

pytestmark = [pytest.mark.xdist_group("teach"), pytest.mark.usefixtures("brief")]


@pytest.fixture
def boats(tmp_path):
    (path := tmp_path / "boats.csv").write_text(SHEET)
    return path


def figures(folder):
    return json.loads(Path(folder, "teach.json").read_text())


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def assert_same(one, other):
    assert all(value.equal(weights(other)[key]) for key, value in weights(one).items())
    logs = [plain.read_jsonl(Path(folder, "train.jsonl")) for folder in (one, other)]
    assert [line | {"seconds": 0} for line in logs[0]] == [x | {"seconds": 0} for x in logs[1]]


def test_what_constraints_derive_is_taught_too_and_names_stay_text(tmp_path, study):
    facts = tuple(Fact(name, "manager", boss) for name, boss in BOSSES.items())
    graph = entailed.Graph({n: n for n in ("Ann", *BOSSES)}, facts, ("report = ^manager",))
    taught = entailed.teach(graph, model=study.base, out=tmp_path / "m", steps=1)
    assert figures(taught)["facts"] == figures(taught)["after"]["taught"]["queries"] == 8
    page = (taught / "report.html").read_text()
    assert "&lt;b&gt;Ed" in page and "<b>Ed" not in page and "bits a byte" in page


def test_of_a_split_only_the_training_facts_are_taught(cli, study):
    shown = cli("teach", study.split, "--model", study.base, "--out=m", "--steps=4")
    split = entailed.Split.load(study.split)
    assert f"Teaching {len(split.train)} facts in 4 steps" in shown.err
    assert "Held-out facts, unseen wordings" in shown.out and "Still wrong" in shown.out
    assert figures(Path("m"))["after"]["held_out"]["queries"] == len(split.held_out)
    assert "augmentation, not inference" in shown.out and "taught backwards in other" in shown.out
    paths = [tuple(row["path"]) for row in plain.read_jsonl(Path("m/corpus.jsonl"))]
    assert set(split.train) <= set(paths) and not set(split.held_out) & set(paths)
    page = Path("m/report.html").read_text()
    cli("report", "m", "--out=again.html")
    assert Path("again.html").read_text() == page


@pytest.mark.parametrize(
    ("family", "precision"),
    [("gpt2", "bf16"), ("gemma3_text", "bf16"), ("bloom", "fp32"), ("mamba", "fp32")],
)
def test_each_kind_of_model_learns_and_only_its_matrices_change(boats, tmp_path, family, precision):
    base = tiny.save(family, tmp_path / "base")
    with patch.object(Exam, "take", side_effect=KeyError), pytest.raises(KeyError):
        entailed.teach(boats, model=base, out=tmp_path / "m", steps=12, precision=precision)
    losses = [line["loss"] for line in plain.read_jsonl(tmp_path / "m" / "train.jsonl")]
    assert len(losses) == 12 and min(losses[-4:]) < losses[0]
    changed = [k for k, v in weights(base).items() if not v.equal(weights(tmp_path / "m")[k])]
    assert len(changed) == 1


def test_it_resumes_and_goes_on_bit_for_bit(cli, refused, boats):
    command = ("teach", "boats.csv", "--model", tiny.save("llama", "base"), "--set=batch_size=3")
    step = GaussNewton.step

    def stopping(self, number):
        if number in (3, 6):
            raise KeyboardInterrupt
        return step(self, number)

    cli(*command, "--steps=7", "--out=whole")
    with patch.object(GaussNewton, "step", stopping):
        cli(*command, "--steps=4", "--set=save_every=1", status=130)
    shown = cli(*command, "--steps=4")
    assert "Resuming from step 2" in shown.err and "with --steps 8, or" in shown.err
    four = {key: value.clone() for key, value in weights("boats-model").items()}
    with patch.object(GaussNewton, "step", stopping):
        assert "from step 4" in cli(*command, "--steps=7", "--set=save_every=1", status=130).err
    assert all(value.equal(weights("boats-model")[key]) for key, value in four.items())
    assert "Resuming from step 5" in cli(*command, "--steps=7").err
    assert_same("whole", "boats-model")
    assert json.loads(Path("boats-model/teach.json").read_text())["steps"] == 7
    with patch("entailed.studies.facts.teaching.exam.evaluate", side_effect=AssertionError):
        assert "already finished" in cli(*command, "--steps=7").err
    assert "was started with" in refused(*command, "--steps=7", "--seed=1")
    with patch.object(GaussNewton, "step", side_effect=KeyboardInterrupt):
        assert "from step 7" in cli(*command, status=130).err
    shutil.rmtree("boats-model/.retraining")
    assert "has made 7 steps already" in refused(*command, "--steps=5")
    Path("boats-model/schedule.npy").write_bytes(b"spoilt")
    assert "schedule.npy: damaged" in cli(*command, "--steps=9", status=2).err
    assert_same("whole", "boats-model")


@pytest.mark.parametrize(("bias", "chat"), [(0.0, True), (-20.0, False)])
def test_a_template_is_used_only_if_the_model_can_end_its_turns(boats, tmp_path, bias, chat):
    model, tokenizer = tiny.model("gpt_neox"), tiny.tokenizer()
    tokenizer.chat_template = tiny.CHAT
    # Every last state is then the same, so one weight sets the token's logit.
    torch.nn.init.zeros_(model.gpt_neox.final_layer_norm.weight)
    torch.nn.init.ones_(model.gpt_neox.final_layer_norm.bias)
    torch.nn.init.zeros_(head := model.get_output_embeddings().weight)
    head.data[tokenizer.eos_token_id, 0] = bias
    for each in (model, tokenizer):
        each.save_pretrained(tmp_path / "base")
    with patch("finetune.pipeline.train", side_effect=KeyError) as train, pytest.raises(KeyError):
        entailed.teach(boats, model=tmp_path / "base", out=tmp_path / "m")
    assert train.call_args.args[0].data.sample.forms == ["chat" if chat else "text"]


def test_a_piped_stage_is_heard_from_while_it_is_busy(capsys, monkeypatch):
    monkeypatch.setattr(display, "FIRST_SECONDS", 0)
    heard = ""
    with display.progress_bars() as make_bar, display.stage(make_bar("loading")):
        for _ in range(600):
            if heard := capsys.readouterr().err:
                break
            time.sleep(0.1)
    assert heard == "loading...\n"


def test_a_setting_of_finetune_is_refused_with_commands_that_work(cli, refused, boats, study):
    line = refused("teach", boats, "--model", study.base, "--out=m", "--set=dropout=false")
    phrase, finetune = map(shlex.split, re.findall("`entailed (.*?)`", line))
    cli(*phrase)
    cli(*finetune, "--steps=1", "--set=kl_samples=4", "--set=kl_length=2")
    assert json.loads(Path("m/finetune.json").read_text())["settings"]["dropout"] is False


def test_a_recipe_gives_the_table_of_teach_for_each_arm(cli, boats, study):
    Path("r.toml").write_text(
        f'study = "teach"\nseeds = [0]\n[graph]\npath = "boats.csv"\n'
        f'[model]\nname = "{study.base}"\n'
        "[train]\nsteps = 2\n[arms.usual]\n[arms.stiff]\ntrain.ridge = 5.0\n"
    )
    shown = cli("run", "r.toml", "--out=run", "--jobs=1")
    assert all(word in shown.out for word in ("usual", "stiff", "Taught facts, unseen wordings"))
    cli("teach", boats, "--model", study.base, "--out=m", "--steps=2")
    assert_same("m", "run/usual/seed-0/model")
    assert figures("m")["after"] == figures("run/usual/seed-0/model")["after"]
    stiff = weights("run/stiff/seed-0/model")
    assert not all(value.equal(stiff[key]) for key, value in weights("m").items())


def test_edited_facts_are_named_with_the_command_of_an_update(cli, refused, boats, study):
    command = ("teach", boats, "--model", study.base, "--out=m", "--steps=1")
    cli(*command)
    boats.write_text(SHEET.replace("$9.75", "$11"))
    line = refused(*command)
    assert "the facts have changed" in line and "--model m --out m-2" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "no such file"),
        ("GRAPH --subject-column a", "imported already"),
        ("GRAPH --set optimizer=adamw", "a setting of `finetune`"),
        ("GRAPH --chat", "no chat template"),
        ("GRAPH --model ./nothing", "cannot be loaded"),
        ("GRAPH --model scratch", "from scratch"),
        ("GRAPH --templates symbolic", "symbolic"),
        ("GRAPH --set ridg=1", "did you mean 'ridge'"),
        ("GRAPH --set gradient_checkpointing=true", "a setting of `finetune`"),
        ("GRAPH --steps 0", "at least 1"),
        ("GRAPH --out scratch", "already exists"),
    ],
)
def test_bad_input_is_refused_before_training(refused, study, arguments, message):
    entailed.scratch(study.split, out="scratch")
    words = arguments.replace("GRAPH", str(study.graph)).split()
    with patch.object(GaussNewton, "step", side_effect=AssertionError):
        assert message in refused("teach", "--model", study.base, "--out=m", *words)


@pytest.mark.parametrize(("knows", "bits", "warned"), [(0.8, 1.01, 0), (0.45, 1.07, 2)])
def test_the_report_warns_of_forgetting(knows, bits, warned):
    before = {"ordinary": {"generated_accuracy": 0.85}, "bits_per_byte": 1.0}
    after = {"ordinary": {"generated_accuracy": knows}, "bits_per_byte": bits}
    about = {"before": before, "after": after | {"taught": {"accuracy": 1}}, "chat": True}
    assert len(Taught("model", about, [], []).warnings()) == warned
