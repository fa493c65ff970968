import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

import entailed
from entailed import display
from entailed.cli.app import start

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def apart_from_the_machine(tmp_path_factory):
    """Tests leave the user's cache of curvatures alone, and print the same on a slow machine."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("ENTAILED_CACHE", str(tmp_path_factory.mktemp("cache")))
        patched.setattr(display, "FIRST_SECONDS", 60)
        yield


def pytest_ignore_collect(collection_path, config):
    """A machine with a GPU need not have the packages that the other tests import."""
    if config.getoption("markexpr") == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text("utf-8") or None
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            start([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def refused(cli, tmp_path):
    """Run a command that must fail with one line, and leave the folder as it was."""

    def call(*arguments):
        before = set(tmp_path.rglob("*"))
        err = cli(*arguments, status=2).err
        assert set(tmp_path.rglob("*")) == before
        (line,) = (line for line in err.splitlines() if line.startswith("error: "))
        assert err.endswith(line + "\n")
        return line

    return call


@pytest.fixture(scope="session")
def shared_data():
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the real graphs are not beside this checkout")
    return path


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A tiny model, and a small graph's split and corpus, all on disk."""
    from tests import tiny

    root = tmp_path_factory.mktemp("study")
    tiny.save("gpt2", root / "base")
    graph = entailed.world("family", entities=12)
    graph.save(root / "graph")
    entailed.split(graph, relations="child", held_out=0.3).save(root / "split")
    said = {"style": "compositional", "templates": "possessive"}
    entailed.phrase(root / "split", **said, out=root / "corpus.jsonl")
    return SimpleNamespace(
        base=root / "base", graph=root / "graph", split=root / "split", corpus=root / "corpus.jsonl"
    )


@pytest.fixture(scope="module")
def brief():
    """A random model has no curvature worth measuring at length, and no replies worth reading."""
    from finetune.gauss_newton import self_samples
    from probes.replies import dialogue_queries, teach_queries

    with (
        patch.multiple(self_samples, REPLIES=8, STATEMENTS=8),
        patch.multiple(teach_queries, UNSEEN=8, PATHS=4, LISTS=4),
        patch.dict(dialogue_queries.SIZES, dict.fromkeys(dialogue_queries.SIZES, 2)),
    ):
        yield
