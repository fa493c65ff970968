"""The device that a user asked for. Importing this does not load torch."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from kg.common.errors import InputError

_VARIABLE = "ENTAILED_DEVICE"
"""In the environment, so that the processes of `run --jobs` and `--slurm` get it too."""


def asked_device() -> str | None:
    name = os.environ.get(_VARIABLE) or "auto"
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", name):
        raise InputError(f"--device {name}: expected auto, cpu, mps, cuda or cuda:N")
    return None if name == "auto" else name


@contextmanager
def using_device(name: object) -> Iterator[None]:
    before = os.environ.get(_VARIABLE)
    try:
        if name is not None:
            os.environ[_VARIABLE] = str(name).strip().lower()
        asked_device()
        yield
    finally:
        os.environ.pop(_VARIABLE, None)
        os.environ.update({} if before is None else {_VARIABLE: before})
