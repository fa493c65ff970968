"""The versions of the packages that a result depends on."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

_PACKAGES = "entailed torch transformers tokenizers accelerate peft datasets faker numpy scipy"


def versions() -> dict[str, str]:
    """A checkout need not be installed, and a run need not use every package."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
