"""Probe settings. Importing this does not load torch."""

from typing import Literal

from pydantic import Field

from kg.common.settings import Settings, Texts, option

SHIPPED = "shipped"
"""The `general_text` that comes with the package."""


class ProbeSettings(Settings):
    """docs/probing.md describes each key."""

    limit: int | None = option(None, "Ask about a sample of this many facts.", ge=1)
    watch: int = Field(default=256, ge=1)
    typed: bool = option(False, "Rank only the relation's known objects.")
    top: int | None = option(
        None, "Stop at K better names: accuracy and hits@K only.", "", "K", ge=1
    )
    generate: bool = option(False, "Also decode each answer.")
    by: Texts = option(
        [], "Also give accuracy by this column of the facts, or by exposures.", metavar="COLUMN"
    )
    shots: int = option(0, "Put so many other facts of the relation before each prompt.", ge=0)
    chat: bool = False
    premises: bool = False
    hops: bool = False
    general_text: str | None = None
    precision: Literal["fp32", "bf16"] = "fp32"
    layout: Literal["trie", "rows"] = "trie"
    token_budget: int | None = Field(default=None, ge=1)
