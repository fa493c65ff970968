"""Small sheets that come with the package. They are invented, and model-written."""

import os
from pathlib import Path
from typing import Any

SAMPLES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}


def or_sample(given: Any) -> Any:
    """The sample of this name, unless a file or a folder has it. Anything else is left as it is."""
    if isinstance(given, str | os.PathLike) and not os.path.lexists(given):
        return SAMPLES.get(os.fspath(given), given)
    return given
