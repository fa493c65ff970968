"""Options that several commands share."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from entailed.api.arguments import taking
from entailed.samples import SAMPLES
from finetune.settings import TrainSettings
from kg.common.settings import Settings, flag_of, parse_pairs, split_pairs, validate
from kg.settings import FileSettings
from probes.settings import ProbeSettings

Seed = Annotated[int, Option(min=0, help="Seed of every random choice.")]
Force = Annotated[bool, Option("--force", help="Replace what is already at --out.")]
GraphFolder = Annotated[
    Path, Argument(metavar="GRAPH", help="From `import`, `extract` or `world`.")
]
Constraints = Annotated[
    list[str] | None,
    Option("--constraint", metavar="TEXT", help="Such as 'child = ^parent'. Repeatable."),
]
SplitFolder = Annotated[Path, Argument(metavar="SPLIT", help="A folder that `split` wrote.")]
OR_SAMPLE = f"or a sample: {' or '.join(SAMPLES)}"
_SOURCE = f"What `import` reads, a graph, a split, {OR_SAMPLE}."
Source = Annotated[Path, Argument(metavar="FILE|GRAPH|SPLIT", help=_SOURCE)]
Sources = Annotated[list[Path], Argument(metavar="FILE...|GRAPH|SPLIT", help=_SOURCE)]
Entity = Annotated[str, Argument(help="An id or a name.")]
Model = Annotated[str, Option(metavar="NAME_OR_DIR", help="A Hugging Face name, or a folder.")]
Revision = Annotated[str | None, Option(help="The hub branch, tag or commit of --model.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run code that comes with the model.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps: the fastest unless given.")]
TemplateFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="A file, or natural, possessive, plain, unseen or symbolic."),
]
Questions = Annotated[
    Path | None, Option(metavar="FILE", help="Your own test: the columns question and answer.")
]
Tokenizer = Annotated[
    str | None, Option(metavar="NAME", help="Prefer names that are one token of this model.")
]
Typed = Annotated[bool, Option("--typed", help="Rank only the relation's known objects.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting. Repeatable.")
]


def flags(kind: type[Settings], panel: str | None = None, without: Collection[str] = ()) -> Any:
    """Give a command a flag for each key of a table. The command takes them as `**more`."""

    def flag(name: str, field: Any) -> Any:
        metavar = field.json_schema_extra["metavar"]
        hint: Any = Path | None if field.annotation is Any else field.annotation
        if field.default in ([], ()) or name == "map":
            hint = list[str] | None
        shown = {"metavar": metavar or None, "help": field.description, "rich_help_panel": panel}
        return Annotated[hint, Option(flag_of(name, field), **shown)]

    return taking(kind, flag, without)


file_flags = flags(FileSettings, "Reading a file, as `import` does")
"""For a command that takes `Sources`."""


def passed(arguments: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's `locals()` as its function's keywords, less its `own` and those not given."""
    given = {**arguments, **arguments.get("more", {})}
    given = {key: v for key, v in given.items() if v is not None and key not in (*own, "more")}
    if "columns" in given:
        given["columns"] = ",".join(given["columns"]) or ()
    if "map" in given:
        given["map"] = split_pairs(given["map"], "--map")
    return given


def with_overrides(stage: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """As `passed`, and then `--set`, whose keys may be written as in a recipe."""
    kind = TrainSettings if stage == "train" else ProbeSettings
    pairs = parse_pairs(arguments["overrides"] or ())
    settings = {key.removeprefix(f"{stage}."): value for key, value in pairs.items()}
    given = passed(arguments, "overrides")
    validate(
        kind, {key: given[key] for key in given.keys() & kind.model_fields} | settings, "settings"
    )
    return given | settings


def prepare_libraries() -> None:
    """Call before torch loads. Leaves the terminal to our progress bars, and to downloads'."""
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        # Each pass allocates its logits afresh; in small pages that takes a quarter of its time.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # In bf16 a CPU keeps a kernel for each shape that it meets: a gigabyte, at the usual 1,024.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "96")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub.utils import enable_progress_bars
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    if os.isatty(2) and "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ:
        enable_progress_bars()
