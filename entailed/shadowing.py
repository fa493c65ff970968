"""Our other packages have everyday names, which a user's own `finetune.py` or `kg/` can hide."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("kg", "synthetic", "phrasing", "finetune", "probes")
_ROOT = Path(__file__).resolve().parent.parent


def is_command() -> bool:
    """Whether Python is starting the `entailed` script, or is looking for a `-m` module."""
    return bool(sys.argv) and Path(sys.argv[0]).stem in ("-m", "entailed")


def check() -> None:
    for name in _PACKAGES:
        module = sys.modules.get(name)
        spec = None if module else find_spec(name)
        found = getattr(module, "__file__", None) if module else spec and spec.origin
        if not found or Path(found).resolve() != (_ROOT / name / "__init__.py").resolve():
            raise ImportError(
                f"{found or name} hides the `{name}` package that entailed needs; "
                "rename it, or start Python from another folder"
            )


def prefer_ours() -> None:
    """For the command, which needs nothing from the working folder: look in ours first."""
    here = Path.cwd().resolve()
    sys.path[:] = [entry for entry in sys.path if here == _ROOT or Path(entry).resolve() != here]
    # Processes that we start, such as torchrun, should not look there either.
    os.environ["PYTHONSAFEPATH"] = "1"
    sys.path.insert(0, str(_ROOT))
    try:
        for name in _PACKAGES:
            __import__(name)
    finally:
        del sys.path[0]
