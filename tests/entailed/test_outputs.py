"""No command writes over its inputs, `--force` replaces only our work, and nothing is half done."""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

import entailed
from finetune.adamw import Trainer
from kg.common import outputs
from tests.processes import python


def snapshot(folder="."):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path): path.read_bytes() for path in found}


@pytest.fixture
def here(cli, study):
    shutil.copytree(study.base.parent, ".", dirs_exist_ok=True)
    Path("data").mkdir()
    Path("data/triples.tsv").write_text("a\tr\tb\nb\tr\tc\nb\ts\ta\n")
    shutil.copy("data/triples.tsv", "data/train.tsv")
    shutil.copy("corpus.jsonl", "data/train.jsonl")
    for name in ("README.md", "notes.txt", "metrics.json", "results.csv", "config.json"):
        Path("data", name).write_text("mine")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("import data/triples.tsv --entities 2 --out data", "data/triples.tsv: is an input"),
        ("import graph/triples.tsv --out graph", "graph/triples.tsv: is an input"),
        ("import data/train.tsv --labels graph/entities.tsv --out graph", "is an input"),
        ("world family --out data", "data/triples.tsv: already exists"),
        ("world family --out split", "split/entities.tsv: already exists"),
        ("audit data/train.tsv data/triples.tsv --out data", "data/train.tsv: is an input"),
        ("split graph --out graph", "graph/entities.tsv: is an input"),
        ("phrase split --style best --out split/train.tsv", "is an input"),
        ("phrase split --style best --out data/notes.txt", "data/notes.txt: already exists"),
        ("export split --format hf --out data", "data/README.md: already exists"),
        ("export split --format hf --out .", "is an input"),
        ("finetune data/train.jsonl --model base --out data", "data/train.jsonl: is an input"),
        ("finetune corpus.jsonl --model base --out data", "data/config.json: already exists"),
        ("teach graph --model base --out .", "corpus.jsonl: already exists"),
        ("scratch split --out base", "base/config.json: already exists"),
        ("probe split --model base --out data", "data/metrics.json: already exists"),
        ("run monoid-inverse-small --out data", "data/results.csv: already exists"),
    ],
)
def test_force_spares_inputs_and_other_peoples_files(here, refused, command, cause):
    before = snapshot()
    assert cause in refused(*command.split(), "--force")
    assert snapshot() == before


@pytest.mark.parametrize(
    "command",
    [
        "world family --entities 9",
        "split graph",
        "export split --format hf",
        "scratch split",
        "probe split --model base",
        "finetune corpus.jsonl --model base --steps 2",
        "run monoid-inverse-small --set steps=2 --set seeds=0 --set entities=20 --only next-state",
    ],
)
def test_force_replaces_our_own_and_keeps_what_was_added(here, cli, command):
    cli(*command.split(), "--out=o")
    folders = [Path("o"), *(path for path in Path("o").rglob("*") if path.is_dir())]
    Path("o/wandb").mkdir()
    added = [Path("o/wandb/log"), Path("o/mine.safetensors"), *(f / "notes.md" for f in folders)]
    for path in added:
        path.write_text("mine")
    before = snapshot("o")
    cli(*command.split(), "--out=o", "--force")
    assert snapshot("o").keys() == before.keys()
    assert all(path.read_text() == "mine" for path in added)


def test_a_corpus_is_replaced_but_a_page_that_is_no_report_is_not(here, cli, refused):
    for flags in ([], ["--chat"], ["--style=varied"], []):
        cli("phrase", "split", "--style=best", "--out=corpus.jsonl", "--force", *flags)
    cli("probe", "split", "--model=base", "--out=p")
    assert "already exists" in refused("report", "p", "--out=data/notes.txt", "--force")


@pytest.mark.parametrize(
    "command",
    [
        "finetune corpus.jsonl --model base --set steps=4",
        "run quickstart --set steps=4 --set model=base --set entities=12 --set probe_every=0 "
        "--set trim_vocabulary=false --only next-state",
    ],
)
def test_the_old_model_survives_until_a_forced_one_is_whole(here, cli, command):
    words, step = [*command.split(), "--out=m", "--set=save_every=2"], Trainer.step
    cli(*words, "--set=lr=1e-2")
    old = snapshot("m")
    assert "non-finite" in cli(*words, "--force", "--set=lr=1e30", status=2).err
    assert old.items() <= snapshot("m").items()

    def stopping(self, number):
        if number == 3:
            raise KeyboardInterrupt
        return step(self, number)

    with patch.object(Trainer, "step", stopping):
        shown = cli(*words, "--force", "--set=lr=1e-3", status=130)
    assert "repeat the command without --force" in shown.err
    assert old.items() <= snapshot("m").items()
    assert "Resuming from step 2" in cli(*words, "--set=lr=1e-3").err
    new = snapshot("m")
    (weights,) = (name for name in new if name.endswith(".safetensors"))
    assert new.keys() == old.keys() and new[weights] != old[weights]
    assert "Resuming" not in cli(*words, "--set=lr=1e-3").err


def test_a_forced_adapter_leaves_no_old_weights_to_be_loaded_in_its_place(here, cli):
    command = ("finetune", "corpus.jsonl", "--model=base", "--steps=2", "--out=m")
    assert "The final loss is" in cli(*command).out
    cli(*command, "--lora=2", "--force")
    assert not Path("m/config.json").exists() and not Path("m/model.safetensors").exists()


@pytest.mark.parametrize("cut", [None, 1000])
def test_a_folder_without_its_weights_is_not_finished(here, cli, refused, cut):
    command = ("finetune", "corpus.jsonl", "--model=base", "--steps=2", "--out=m")
    cli(*command)
    weights = Path("m/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:cut]) if cut else weights.unlink()
    assert "m/model.safetensors: is missing or cut short" in refused(*command)
    cli(*command, "--force")


@pytest.mark.parametrize("command", ["phrase split --style best", "split graph"])
def test_two_commands_cannot_share_an_output_and_a_repeat_clears_scraps(here, cli, command):
    with outputs.claimed(Path("o")):
        assert "another command" in cli(*command.split(), "--out=o", status=2).err
    for scrap in (".o.123.partial", ".o.lock", ".other.123.partial"):
        Path(scrap).touch()
    cli(*command.split(), "--out=o")
    assert [path.name for path in Path().glob(".*")] == [".other.123.partial"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets a limit on the size of files")
def test_a_write_that_fails_names_its_file(here):
    script = """
import contextlib, resource
from entailed.cli.app import start
import finetune.pipeline
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
for line in ("phrase split --style best --out c", "world family --out g",
             "finetune corpus.jsonl --model base --steps 2 --out m",
             "finetune corpus.jsonl --model base --steps 2 --set start_token=false --out m"):
    with contextlib.suppress(SystemExit):
        start(line.split())
"""
    # Without -B, the limit would cut short the bytecode that Python caches for later imports.
    errors = [line for line in python("-B", "-c", script).stderr.splitlines() if "error" in line]
    names = ("c", "g/entities.tsv", tempfile.gettempdir(), "m/model.safetensors")
    assert errors == [f"error: {name}: File too large" for name in names]
    assert not Path("c").exists() and not Path("g").exists() and not list(Path().rglob("*.partial"))


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("p/metrics.json", 200),
        ("p/queries.jsonl", 50),
        ("p/queries.jsonl", 0),
        ("m/sentences.npy", 140),
    ],
)
def test_a_stored_file_that_is_cut_short_is_named(here, refused, name, cut):
    entailed.finetune("corpus.jsonl", model="base", out="m", steps=1)
    entailed.probe("split", model="m", out="p")
    Path(name).write_bytes(Path(name).read_bytes()[:cut])
    command = "report p" if name[0] == "p" else "probe split --model m --out q"
    assert name in refused(*command.split())
