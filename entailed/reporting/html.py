"""Filling the pages' templates. Everything put into one is escaped."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from entailed.display import p_value, percent, points, span


def render(template: str, **variables: object) -> str:
    """`template` is a path in the package."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent, points=points, span=span, p_value=p_value, fixed=_fixed
    )
    return environment.get_template(template).render(variables)


def _fixed(value: float | None, places: int) -> str:
    return "-" if value is None else f"{value:,.{places}f}"
