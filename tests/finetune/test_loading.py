"""Adapters and their bases, the modes of weights, and a hub that does not answer."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from transformers import AutoModelForCausalLM

import entailed
from finetune.models.passes.products import rough_products
from finetune.models.sources.live import borrowed
from finetune.models.sources.loading import load_model
from finetune.models.sources.model_ref import ModelRef
from kg.common import files
from tests import tiny


@pytest.fixture
def adapter(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.save("gpt2", Path("base"))
    entailed.finetune(study.corpus, model="base", out="adapter", steps=2, lr=0.01, lora=2)
    return load_model(ModelRef("adapter"))


def loads_as(folder, model):
    found = load_model(ModelRef(folder)).state_dict()
    return all(torch.equal(found[name], weight) for name, weight in model.state_dict().items())


def test_an_adapter_follows_a_base_that_moved_and_refuses_one_that_changed(adapter):
    Path("base").rename("moved")
    with pytest.raises(entailed.InputError, match=r"its base .*base is gone"):
        load_model(ModelRef("adapter"))
    tiny.save("gpt2", Path("base"), initializer_range=0.1)
    with pytest.raises(entailed.InputError, match="has changed since it was trained"):
        load_model(ModelRef("adapter"))
    config = Path("adapter/adapter_config.json")
    moved = {"base_model_name_or_path": str(Path("moved").resolve())}
    config.write_text(json.dumps(json.loads(config.read_text()) | moved))
    assert loads_as("adapter", adapter)


@pytest.mark.parametrize("shard", ["1GB", "20KB"])
def test_an_adapter_is_applied_once_beside_a_config_and_never_over_merged_weights(adapter, shard):
    adapter.config.save_pretrained("adapter")
    assert loads_as("adapter", adapter)
    adapter.save_pretrained("adapter", max_shard_size=shard)
    with pytest.raises(entailed.InputError, match="both an adapter and a whole model"):
        load_model(ModelRef("adapter"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_weights_get_the_mode_of_any_other_file(study, tmp_path, umask, mode):
    from safetensors.torch import save_file

    before = os.umask(umask)
    try:
        entailed.finetune(study.corpus, model=study.base, out=tmp_path / "m", steps=1)
        with files.staged_file(tmp_path / "m" / "checkpoint.safetensors") as stage:
            save_file({"a": torch.zeros(1)}, stage)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("m/[!.]*")} == {mode}


def test_a_silent_hub_is_asked_once_and_the_cached_model_loads(study, tmp_path):
    cached, commit = tmp_path / "models--org--tiny", "a" * 40
    shutil.copytree(study.base, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    code = f"import entailed; print(entailed.probe({str(study.split)!r}, model='org/tiny').metrics)"
    with socket.create_server(("127.0.0.1", 0)) as hub:
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HUB_OFFLINE": "0"}
        own |= {"HF_HUB_CACHE": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | own, capture_output=True, timeout=300
        )
        assert commit.encode() in done.stdout, done.stderr.decode()
        hub.setblocking(False)
        hub.accept()[0].close()
        with pytest.raises(BlockingIOError):
            hub.accept()


def test_a_token_that_an_adapter_has_no_row_for_gets_the_same_one_each_time(adapter):
    (tokenizer := tiny.tokenizer()).add_tokens(["<new>"])
    tokenizer.save_pretrained("adapter")
    table = load_model(ModelRef("adapter")).get_input_embeddings().weight
    assert len(table) == tiny.VOCABULARY + 1 and table[-1].equal(table[:-1].mean(dim=0))


def test_no_kernel_from_the_hub_is_ever_swapped_in(tmp_path):
    model = load_model(ModelRef(str(tiny.save("llama", tmp_path / "m"))))
    with patch("transformers.modeling_utils.kernelize", create=True) as kernelize:
        model.train().eval()
    assert not model.use_kernels and not kernelize.called


def test_a_callers_model_keeps_its_kernels_while_it_is_probed(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny.save("llama", tmp_path / "m")).train()
    with patch("transformers.modeling_utils.kernelize", create=True) as kernelize:
        with borrowed(model):
            assert not any(module.training for module in model.modules())
        assert model.training and not kernelize.called


def test_rough_products_work_after_a_trainer_has_allowed_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    with rough_products(torch.device("cuda")):
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_a_bad_revision_is_not_blamed_on_the_model(tmp_path):
    config = tiny.save("llama", tmp_path / "snapshots" / ("a" * 40)) / "config.json"

    def cached_file(name, file, revision, **_):
        return str(config) if file == "config.json" and not revision else None

    with (
        patch("transformers.utils.cached_file", cached_file),
        pytest.raises(entailed.InputError, match="--revision step9: some/model has no such branch"),
    ):
        ModelRef("some/model", "step9").resolve()
