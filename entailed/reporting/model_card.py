"""The model card of a taught model."""

from pathlib import Path
from typing import Any

from entailed.reporting.html import render
from entailed.reporting.taught import COLUMNS, Taught
from finetune.models.model_ref import ModelRef
from finetune.output_dir import CARD, has_our_card
from kg.common import files
from kg.common.errors import log


def origin(base: ModelRef) -> dict[str, Any]:
    """The model that all teaching began from, and the licence that its own card gives."""
    if path := base.find("teach.json"):
        earlier = files.read_json(path)
        return {
            "origin": earlier.get("origin", earlier["model"]),
            "licence": earlier.get("licence"),
        }
    name, licence = Path(base.location).name if base.is_folder else base.name, None
    if path := base.find(CARD):
        from huggingface_hub import metadata_load
        from yaml import YAMLError

        try:
            licence = (metadata_load(path) or {}).get("license")
        except (ValueError, YAMLError):
            log.warning(f"The card of {name} cannot be read, so its licence is not known.")
    return {"origin": name, "licence": licence if isinstance(licence, str) else None}


def write_card(folder: Path) -> None:
    """A README that someone else wrote is left as it is."""
    if has_our_card(folder) or not (folder / CARD).exists():
        card = render("reporting/model_card.md.jinja", taught=Taught.load(folder), columns=COLUMNS)
        files.write_text(folder / CARD, card)
