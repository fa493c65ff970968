"""The model card of a taught model."""

from collections import Counter
from pathlib import Path
from typing import Any

from entailed.reporting.html import render
from entailed.reporting.taught import COLUMNS, Taught
from finetune.models.sources.model_ref import ModelRef
from finetune.output_dir import CARD, has_our_card
from kg.common import files
from kg.common.errors import log
from kg.split import Split
from phrasing.sentences.templates import Templates

_LICENCE_KEYS = ("license", "license_name", "license_link")
_SHOWN_COLUMNS = 12


def origin(base: ModelRef) -> dict[str, Any]:
    """The model that all teaching began from, and the licence that its own card gives."""
    if path := base.find("teach.json"):
        earlier = files.read_json(path)
        return {key: earlier[key] for key in ("origin", "licence")}
    name, card = Path(base.location).name if base.is_folder else base.name, {}
    if path := base.find(CARD):
        from huggingface_hub import metadata_load
        from yaml import YAMLError

        try:
            card = metadata_load(path) or {}
        except (ValueError, YAMLError):
            log.warning(f"The card of {name} cannot be read, so its licence is not known.")
    licence = {key: card[key] for key in _LICENCE_KEYS if isinstance(card.get(key), str)}
    # A link such as LICENSE is to a file beside the base's weights.
    if "://" not in licence.get("license_link", "://") and not base.is_folder:
        licence["license_link"] = f"https://huggingface.co/{name}/blob/main/{card['license_link']}"
    return {"origin": name, "licence": licence}


def topic(split: Split, templates: Templates) -> dict[str, Any]:
    """What a model is about: its columns, and how many rows it has of what kind."""
    entries = [templates.relations.get(name, {}) for name in split.relations]
    kinds = Counter(entry.get("subjects", "subjects") for entry in entries)
    return {
        "rows": len({fact.subject for fact in split.train}),
        "kind": kinds.most_common(1)[0][0],
        "columns": list(map(templates.noun, split.relations[:_SHOWN_COLUMNS])),
        "has_more": len(split.relations) > _SHOWN_COLUMNS,
    }


def write_card(folder: Path) -> None:
    """A README that someone else wrote is left as it is."""
    if has_our_card(folder) or not (folder / CARD).exists():
        card = render("reporting/model_card.md.jinja", taught=Taught.load(folder), columns=COLUMNS)
        files.write_text(folder / CARD, card)
