"""The commands that make a model, and that finetune one."""

from typing import Any

from typer import Typer

import entailed
from entailed.cli import options
from entailed.display import say
from finetune.models.scratch.shape import Shape
from finetune.settings import TrainSettings
from kg.common import files

app = Typer()


@app.command()
@options.of(entailed.scratch, "SPLIT")
def scratch(overrides: options.Overrides = None, **given: Any) -> None:
    given = options.with_overrides(given, overrides, Shape, "model.")
    options.prepare_libraries()
    say(f"The model is in {entailed.scratch(**given)}.")


@app.command()
@options.of(entailed.finetune, "CORPUS.jsonl", without=["tokenizer"])
def finetune(overrides: options.Overrides = None, **given: Any) -> None:
    """Finetune a causal language model. Repeat the command to resume."""
    given = options.with_overrides(given, overrides, TrainSettings, "train.")
    options.prepare_libraries()
    out = entailed.finetune(**given)
    if loss := files.read_json(out / "finetune.json").get("loss"):
        say(f"The final loss is {loss:.3f}.")
    say(f"The model is in {out}.")
