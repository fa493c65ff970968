"""Doing without the Hugging Face hub when it cannot be reached."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from kg.common.errors import log

_SECONDS_IF_CACHED, _SECONDS, _SECONDS_TO_REMEMBER = 2.0, 20.0, 300.0
_answers: dict[tuple[str, float], tuple[float, bool]] = {}


def _is_reachable(endpoint: str, seconds: float) -> bool:
    """By one request. The libraries would repeat one for each file, with growing pauses."""
    from huggingface_hub import get_session

    asked_at, answer = _answers.get((endpoint, seconds), (None, False))
    if asked_at is None or monotonic() - asked_at > _SECONDS_TO_REMEMBER:
        try:
            reply = get_session().head(endpoint, timeout=seconds, follow_redirects=False)
            answer = reply.status_code not in (502, 503, 504)
        except Exception:  # The hub's HTTP library differs between the versions that we support.
            answer = False
        if not answer:
            log.info(f"{endpoint} does not answer, so only models in the cache can be loaded.")
        _answers[endpoint, seconds] = monotonic(), answer
    return answer


@contextmanager
def cache_if_unreachable(name: str) -> Iterator[None]:
    """Within the block, the libraries are offline unless the hub answers."""
    from huggingface_hub import constants

    was_offline = constants.HF_HUB_OFFLINE
    if not was_offline and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        is_cached = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")])).is_dir()
        seconds = _SECONDS_IF_CACHED if is_cached else _SECONDS
        constants.HF_HUB_OFFLINE = not _is_reachable(constants.ENDPOINT, seconds)
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline
