"""Two CPU processes against one."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import entailed
from tests import tiny
from tests import two_process_scenarios as scenarios
from tests.plain import read_jsonl
from tests.processes import free_port, kill_when, python, torchrun

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="compares CPU processes on Linux"
)


@pytest.fixture(scope="module")
def two(study, tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    tiny.save("llama", root / "base")
    torchrun("-m", scenarios.__name__, study.split.parent, root, cwd=ROOT)
    return root


def weights(folder):
    (path,) = folder.glob("*.safetensors")
    return load_file(path)


def losses(folder):
    return [line["loss"] for line in read_jsonl(folder / "train.jsonl")]


@pytest.mark.xdist_group("two")
@pytest.mark.parametrize("case", scenarios.CASES)
def test_two_processes_train_like_one_through_a_probe_and_a_resume(study, two, case):
    shared, alone = two / case, two / f"{case}-alone"
    scenarios.train(study.split.parent, alone, case)
    record = json.loads((shared / "finetune.json").read_text())
    assert (record["processes"], record["resumed_from"]) == (2, 2)
    assert record["strategy"] == case.split("-")[0]
    assert losses(shared) == pytest.approx(losses(alone), abs=0.05 if "bf16" in case else 1e-4)
    if "bf16" not in case:
        norms = ([x["grad_norm"] for x in read_jsonl(f / "train.jsonl")] for f in (shared, alone))
        assert next(norms) == pytest.approx(next(norms), rel=1e-3)
        torch.testing.assert_close(weights(shared), weights(alone), atol=2e-4, rtol=0)
        assert read_jsonl(shared / "probes.jsonl") == read_jsonl(alone / "probes.jsonl")
    assert {tensor.dtype for tensor in weights(shared).values()} == {torch.float32}


@pytest.mark.xdist_group("two")
@pytest.mark.parametrize("name", scenarios.STUDIES)
def test_two_processes_train_a_model_with_its_own_loss_like_one(two, name):
    alone = scenarios.study_of(name, two / f"{name}-alone")
    shared = two / name / alone.relative_to(two / f"{name}-alone")
    record = json.loads((shared / "finetune.json").read_text())
    assert (record["processes"], record["resumed_from"]) == (2, 2)
    assert losses(shared) == pytest.approx(losses(alone), abs=1e-4)
    torch.testing.assert_close(weights(shared), weights(alone), atol=1e-3, rtol=0)


@pytest.mark.xdist_group("two")
def test_a_sharded_run_resumes_bit_for_bit(two):
    torch.testing.assert_close(
        weights(two / "fsdp"), weights(two / "fsdp-unbroken"), atol=0, rtol=0
    )


@pytest.mark.xdist_group("two")
def test_processes_hold_no_more_than_they_need_and_wait_long_enough(two):
    for rank in (0, 1):
        found = json.loads((two / f"held-{rank}.json").read_text())
        assert found == {"shards": 0, "buffers": 1, "hours": 3}


@pytest.mark.xdist_group("two")
def test_two_processes_give_each_record_once(study, two):
    scenarios.probe(study.split.parent, two / "base", two / "probe-alone")
    for name in ("queries.jsonl", "metrics.json"):
        assert (two / "probe" / name).read_text() == (two / "probe-alone" / name).read_text()


@pytest.mark.xdist_group("two")
@pytest.mark.parametrize("size", [1, 5])
def test_two_processes_take_the_gauss_newton_steps_of_one(study, two, size):
    shared, alone = two / f"taught-{size}", two / f"taught-{size}-alone"
    scenarios.teach_by_default(study.split.parent, alone, size)
    assert losses(shared) == pytest.approx(losses(alone), abs=1e-3)
    figures = [json.loads((folder / "teach.json").read_text()) for folder in (shared, alone)]
    assert figures[0]["before"] == figures[1]["before"]


def command(study, out, steps=3):
    changes = {"model": study.base, "graph.entities": 12, "steps": steps, "save_every": 5}
    changes |= {"trim_vocabulary": "false", "probe_every": 0, "batch_size": 5, "seeds": "[0, 1]"}
    sets = [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]
    return ["run", "quickstart", "--out", out, "--only", "compositional", *sets]


def model(out, seed=1):
    return Path(out, "compositional", f"seed-{seed}", "model")


def test_a_killed_run_resumes_bit_for_bit(cli, study):
    cli(*command(study, "whole", 60))
    checkpoint = model("o") / "checkpoint.safetensors"
    kill_when(checkpoint.exists, "-m", "entailed", *command(study, "o", 60))
    finished = (model("o", 0) / "model.safetensors").stat().st_mtime_ns
    assert "Resuming from step" in cli(*command(study, "o", 60)).err
    torch.testing.assert_close(weights(model("o")), weights(model("whole")), atol=0, rtol=0)
    assert losses(model("o")) == losses(model("whole"))
    assert (model("o", 0) / "model.safetensors").stat().st_mtime_ns == finished


def test_a_run_under_accelerate_with_the_shipped_fsdp_config(cli, study):
    cli(*command(study, "alone"))
    launcher = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "configs" / "fsdp.yaml"]
    shown = python(
        *launcher, "--main_process_port", free_port(), "-m", "entailed", *command(study, "o")
    )
    assert shown.stdout.count("The report is") == 1
    assert json.loads((model("o") / "finetune.json").read_text())["strategy"] == "fsdp"
    assert losses(model("o")) == pytest.approx(losses(model("alone")), abs=1e-4)


def test_jobs_side_by_side(cli, study):
    cli(*command(study, "alone"))
    cli(*command(study, "o"), "--jobs", 2)
    assert Path("o/results.csv").read_text() == Path("alone/results.csv").read_text()


def test_a_job_on_two_devices_and_its_failure(cli, refused, study):
    arguments = [*command(study, "o")[:-1], "seeds=0", "--devices-per-job", 2]
    assert "compositional, seed 0: non-finite" in refused(*arguments, "--set", "lr=1e30")
    rounds = ["--set=count=2", "--set=self_training=true", "--set=confidence=1e-30"]
    rounds.append("--set=keep_shape=false")
    cli(*arguments, *rounds)
    assert json.loads((model("o", 0) / "finetune.json").read_text())["processes"] == 2
    cli(*command(study, "alone")[:-1], "seeds=0", *rounds)
    paths = (Path(out, "compositional/seed-0/rounds/2/guesses.tsv") for out in ("o", "alone"))
    two, one = ([line.split()[:3] for line in path.read_text().splitlines()] for path in paths)
    assert two == one and len(one) > 1


def test_slurm_through_submitit(cli, study, tmp_path, monkeypatch):
    """The real submitit, with stand-ins for Slurm's commands that run the job right here."""
    scripts = {
        "sbatch": 'cp "$1" sent.sh; (SLURM_JOB_ID=7 bash sent.sh; touch ended) &>log &\n'
        'echo "Submitted batch job 7"',
        "srun": 'while [[ $1 == --* ]]; do [[ $1 == --unbuffered ]] || shift; shift; done; "$@"',
        "sacct": "echo 'JobID|State|NodeList'; [ -e ended ] && echo '7|COMPLETED|here'; true",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    cli(*command(study, "o")[:-1], "seeds=0", "--slurm", "partition=small")
    assert "#SBATCH --partition=small" in Path("sent.sh").read_text()
    assert entailed.ProbeResult.load("o/compositional/seed-0/held-out").queries
