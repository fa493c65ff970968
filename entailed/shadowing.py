"""Our other packages have everyday names, which a user's own `finetune.py` or `kg/` could hide."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_PACKAGES = ("kg", "synthetic", "phrasing", "finetune", "probes")
_ROOT = Path(__file__).resolve().parent.parent


def load_our_packages() -> None:
    """Import each from beside this one, whatever stands before it on the path.

    A name that the program has already imported for a module of its own cannot be taken.
    """
    for name in _PACKAGES:
        spec = PathFinder.find_spec(name, [str(_ROOT)])
        assert spec and spec.loader and spec.origin
        if name not in sys.modules:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        found = getattr(sys.modules[name], "__file__", None)
        if not found or not Path(found).samefile(spec.origin):
            raise ImportError(
                f"{found or name} was imported as `{name}`, which is a package that entailed "
                "needs; rename it"
            )


def ignore_working_folder() -> None:
    """The command needs nothing from there, and a file there could hide a library."""
    here = Path.cwd().resolve()
    sys.path[:] = [entry for entry in sys.path if here == _ROOT or Path(entry).resolve() != here]
    # Processes that we start, such as torchrun, should not look there either.
    os.environ["PYTHONSAFEPATH"] = "1"
