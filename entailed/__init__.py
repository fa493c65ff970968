"""Does a model learn what its training facts entail?

The names in `__all__` are the whole public interface. They load on first use, so importing this
package is quick and never loads torch.
"""

from importlib import import_module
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
    from entailed.api.models import ask, finetune, metric, probe, scratch
    from entailed.api.studies import RunResult, report, run
    from entailed.api.teaching import chat, check_reply, teach
    from kg.common.errors import InputError
    from kg.graph import Graph
    from kg.split import Split
    from phrasing.corpora.styles import Walk
    from probes.reply_check import CheckedReply
    from probes.result import ProbeResult

__version__ = "0.1.0"
__all__ = [
    "CheckedReply",
    "Graph",
    "InputError",
    "ProbeCallback",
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
    "entailed.api.models": "ask finetune metric probe scratch",
    "entailed.api.studies": "RunResult report run",
    "entailed.api.teaching": "chat check_reply teach",
    "kg.common.errors": "InputError",
    "kg.graph": "Graph",
    "kg.split": "Split",
    "phrasing.corpora.styles": "Walk",
    "probes.reply_check": "CheckedReply",
    "probes.result": "ProbeResult",
}

_shadowing.load_our_packages()


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            value = globals()[name] = getattr(import_module(module), name)
            return value
    raise AttributeError(f"module 'entailed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
