"""Does a model learn what its training facts entail?

The names in `__all__` are the whole public interface. They load on first use, so importing this
package is quick and never loads torch.
"""

from importlib import import_module
from inspect import isfunction
from typing import TYPE_CHECKING, Any

from entailed import shadowing as _shadowing

if TYPE_CHECKING:
    from entailed.api.callback import ProbeCallback
    from entailed.api.graphs import explain, export, phrase, preview, room, split, world
    from entailed.api.importing import (
        audit,
        constraints,
        extract_sparql,
        extract_wikidata,
        import_graph,
    )
    from entailed.api.probing import ask, metric, probe
    from entailed.api.studies import RunResult, report, run
    from entailed.api.teaching import chat, check_reply, teach
    from entailed.api.training import finetune, scratch
    from entailed.reporting.curve import ProbeCurve
    from kg.common.errors import InputError
    from kg.graph import Graph
    from kg.split import Split
    from phrasing.corpora.styles import Walk
    from probes.replies.reply_check import CheckedReply
    from probes.result import ProbeResult

__version__ = "0.1.0"
__all__ = [
    "CheckedReply",
    "Graph",
    "InputError",
    "ProbeCallback",
    "ProbeCurve",
    "ProbeResult",
    "RunResult",
    "Split",
    "Walk",
    "ask",
    "audit",
    "chat",
    "check_reply",
    "constraints",
    "explain",
    "export",
    "extract_sparql",
    "extract_wikidata",
    "finetune",
    "import_graph",
    "metric",
    "phrase",
    "preview",
    "probe",
    "report",
    "room",
    "run",
    "scratch",
    "split",
    "teach",
    "world",
]

_HOMES = {
    "entailed.api.callback": "ProbeCallback",
    "entailed.api.graphs": "explain export phrase preview room split world",
    "entailed.api.importing": "audit constraints extract_sparql extract_wikidata import_graph",
    "entailed.api.probing": "ask metric probe",
    "entailed.api.training": "finetune scratch",
    "entailed.reporting.curve": "ProbeCurve",
    "entailed.api.studies": "RunResult report run",
    "entailed.api.teaching": "chat check_reply teach",
    "kg.common.errors": "InputError",
    "kg.graph": "Graph",
    "kg.split": "Split",
    "phrasing.corpora.styles": "Walk",
    "probes.replies.reply_check": "CheckedReply",
    "probes.result": "ProbeResult",
}

_shadowing.load_our_packages()


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            value = getattr(import_module(module), name)
            if isfunction(value):
                from entailed.api.parameters import checking_types

                value = checking_types(value)
            globals()[name] = value
            return value
    raise AttributeError(f"module 'entailed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
