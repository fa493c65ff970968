"""`teach` as a user runs it: from a file, with Gauss-Newton steps, until all is learned."""

import json
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

import entailed
from entailed import display
from entailed.api.teach_settings import DEFAULT_MODEL
from entailed.studies.facts.teach_job import TeachJob
from finetune.gauss_newton import self_samples
from finetune.gauss_newton.trainer import GaussNewton
from phrasing.corpora import dialogue_rows
from probes import dialogue_queries
from tests import plain, tiny

SHEET = "Boat,Captain,Fare\nGrey Heron,Ilsa Dorn,$14.50\nGrey Tern,Tom Wren,$9.75\n"

pytestmark = pytest.mark.xdist_group("teach-defaults")


@pytest.fixture
def brief(tmp_path, monkeypatch):
    """A random model has no curvature worth measuring at length."""
    monkeypatch.setattr(self_samples, "REPLIES", 8)
    monkeypatch.setattr(self_samples, "STATEMENTS", 8)
    monkeypatch.setenv("ENTAILED_CACHE", str(tmp_path / "cache"))
    (tmp_path / "boats.csv").write_text(SHEET)


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def assert_same(one, other):
    assert all(value.equal(weights(other)[key]) for key, value in weights(one).items())
    logs = [plain.read_jsonl(Path(folder, "train.jsonl")) for folder in (one, other)]
    assert [line | {"seconds": 0} for line in logs[0]] == [x | {"seconds": 0} for x in logs[1]]


@pytest.mark.hub
def test_the_defaults_teach_a_sheet_and_keep_general_text(cli, monkeypatch):
    """For time's sake, there are few examples of each skill, in training and in the report."""
    monkeypatch.setattr(dialogue_rows, "SKILLS", dict.fromkeys(dialogue_rows.SKILLS, (1, 0)))
    monkeypatch.setattr(dialogue_queries, "SIZES", dict.fromkeys(dialogue_queries.SIZES, 4))
    try:
        AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    except OSError:
        pytest.skip("the model cannot be downloaded")
    Path("boats.csv").write_text(SHEET)
    shown = cli("teach", "boats.csv")
    assert "until they are learned" in shown.err and "entailed chat boats-model" in shown.out
    found = json.loads(Path("boats-model/teach.json").read_text())
    before, after = found["before"], found["after"]
    assert before["taught"]["generated_accuracy"] == 0
    assert after["taught"]["accuracy"] == after["taught"]["generated_accuracy"] == 1
    assert after["taught_unseen"]["generated_accuracy"] >= 0.85
    assert after["bits_per_byte"] - before["bits_per_byte"] < 0.01
    assert after["unknown_name"]["generated_accuracy"] >= 0.5
    reply = entailed.chat("boats-model", "What is the fare of Grey Tern?")
    assert reply == "The fare of Grey Tern is $9.75."


@pytest.mark.parametrize(
    ("family", "precision"),
    [("gpt2", "bf16"), ("gemma3_text", "bf16"), ("bloom", "fp32"), ("mamba", "fp32")],
)
def test_each_kind_of_model_learns_and_only_its_matrices_change(brief, tmp_path, family, precision):
    base = tiny.save(family, tmp_path / "base")
    with patch.object(TeachJob, "_evaluate", side_effect=[{}, KeyError]), pytest.raises(KeyError):
        entailed.teach(
            tmp_path / "boats.csv", model=base, out=tmp_path / "m", steps=12, precision=precision
        )
    losses = [line["loss"] for line in plain.read_jsonl(tmp_path / "m" / "train.jsonl")]
    assert len(losses) == 12 and min(losses[-4:]) < losses[0]
    changed = [k for k, v in weights(base).items() if not v.equal(weights(tmp_path / "m")[k])]
    assert len(changed) == 1


def test_it_resumes_and_goes_on_bit_for_bit(cli, refused, brief):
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
    assert "already finished" in cli(*command, "--steps=7").err
    with patch.object(GaussNewton, "step", side_effect=KeyboardInterrupt):
        assert "from step 7" in cli(*command, status=130).err
    shutil.rmtree("boats-model/.retraining")
    assert "has made 7 steps already" in refused(*command, "--steps=5")
    Path("boats-model/schedule.npy").write_bytes(b"spoilt")
    assert "schedule.npy: damaged" in cli(*command, "--steps=9", status=2).err
    assert_same("whole", "boats-model")


def test_a_folder_goes_on_with_the_optimizer_that_began_it(cli, refused, brief):
    command = ("teach", "boats.csv", "--model", tiny.save("llama", "base"))
    command += ("--steps=2",)
    assert "--steps 4 --force" in cli(*command, "--set=optimizer=adamw").err
    assert "already finished" in cli(*command).err
    assert "was started with steps = 2" in refused(*command, "--steps=3")


@pytest.mark.parametrize(("bias", "chat"), [(0.0, True), (-20.0, False)])
def test_a_template_is_used_only_if_the_model_can_end_its_turns(brief, tmp_path, bias, chat):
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
        entailed.teach(tmp_path / "boats.csv", model=tmp_path / "base", out=tmp_path / "m")
    assert train.call_args.args[0].forms == ["chat" if chat else "text"]


def test_a_piped_stage_is_heard_from_while_it_is_busy(capsys, monkeypatch):
    monkeypatch.setattr(display, "FIRST_SECONDS", 0)
    heard = ""
    with display.progress_bars() as make_bar, display.stage(make_bar("loading")):
        for _ in range(600):
            if heard := capsys.readouterr().err:
                break
            time.sleep(0.1)
    assert heard == "loading...\n"
