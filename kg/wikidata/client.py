"""A SPARQL client that keeps to the Wikidata Query Service's rules, and caches every reply."""

import json
import os
import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException, IncompleteRead
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

import tenacity
from filelock import FileLock
from platformdirs import user_cache_path
from SPARQLWrapper import GET, JSON, POST, SPARQLWrapper
from SPARQLWrapper.SPARQLExceptions import EndPointInternalError, SPARQLWrapperException

from kg.common import files
from kg.common.errors import InputError, first_line, log
from kg.wikidata.terms import checked_item, shorten

WIKIDATA = "https://query.wikidata.org/sparql"
ATTEMPTS = 5
_SOCKET_SECONDS = 75
"""Past the service's own limit of 60, so that its verdict arrives first."""
_LONGEST_WAIT = 900
_LONGEST_GET = 1500
_TIMED_OUT = (408, 504, 524)
"""A gateway may give up before the service does."""
_TIME_OUT = re.compile("timeout|timed out", re.IGNORECASE)
_GAP = r"(?:\s|#.*)*+"
_PROLOGUE = re.compile(
    rf"(?:{_GAP}(?:(?:BASE|PREFIX{_GAP}[^\s:]*:){_GAP}<[^>]*>"
    rf"|(?:VERSION|DEFINE\s+\S+)\s+\S+))*+{_GAP}",
    re.IGNORECASE,
)


class _TooSlow(Exception):
    """The query ran out of time. A smaller one may not."""


class _Fault(Exception):
    def __init__(self, cause: str, attempts: int = ATTEMPTS, pause: float | None = None) -> None:
        super().__init__(cause)
        self.attempts, self.pause = attempts, pause


class Client:
    def __init__(
        self, endpoint: str | None = None, contact: str | None = None, refresh: bool = False
    ) -> None:
        endpoint = WIKIDATA if endpoint is None else endpoint
        try:
            address = urlsplit(endpoint)
        except ValueError:
            address = urlsplit("")
        if address.scheme not in ("http", "https") or not address.hostname or address.username:
            raise InputError(f"--endpoint {endpoint}: expected an http(s) URL with no user name")
        self.endpoint, self._refresh = endpoint, refresh
        self._is_wikimedia = f".{address.hostname}".endswith(".wikidata.org")
        self._contact = contact or os.environ.get("ENTAILED_CONTACT", "")
        if not (self._contact.isascii() and self._contact.isprintable()):
            raise InputError("--contact must be one line of ASCII: an e-mail address or a URL")
        home = os.environ.get("ENTAILED_CACHE") or user_cache_path("entailed", appauthor=False)
        self._cache = Path(home, "sparql", files.digest(endpoint))

    def select(self, query: str) -> dict[str, Any]:
        """The whole reply to a SELECT query, in the W3C's JSON format."""
        reply = self._cached(query, can_shrink=False)
        assert reply is not None
        return reply

    def for_items(
        self, query: Callable[[str], str], items: Sequence[str], size: int
    ) -> list[dict[str, str]]:
        """The rows of a query about many items, asked in batches. Item IRIs come back as ids.

        `query` makes the text from the content of a VALUES block. A batch that times out is halved.
        """
        rows = []
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            text = query(" ".join(f"wd:{checked_item(item)}" for item in batch))
            if (reply := self._cached(text, can_shrink=len(batch) > 1)) is None:
                rows += self.for_items(query, batch, (len(batch) + 1) // 2)
                continue
            for row in reply["results"]["bindings"]:
                rows.append(
                    {
                        k: shorten(v["value"]) if v["type"] == "uri" else v["value"]
                        for k, v in row.items()
                    }
                )
        return rows

    def _cached(self, query: str, can_shrink: bool) -> dict[str, Any] | None:
        """None if the query is too slow, which is cached too: a repeat then needs no network."""
        self._cache.mkdir(parents=True, exist_ok=True)
        path = self._cache / f"{files.digest(query)}.json"
        # One query at a time from this machine, so that a pause holds for all of its processes.
        with FileLock(self._cache / ".lock"):
            if path.exists() and not self._refresh:
                try:
                    if (reply := files.read_json(path)["reply"]) is not None or can_shrink:
                        return reply
                except (InputError, KeyError):
                    log.warning(f"{path}: damaged, so asking again.")
            reply = self._persist(query, can_shrink)
            files.write_json(path, {"query": query, "reply": reply})
            return reply

    def _persist(self, query: str, can_shrink: bool) -> dict[str, Any] | None:
        def fault(state: Any) -> _Fault:
            return state.outcome.exception()

        def pause(state: Any) -> float:
            asked = fault(state).pause
            return 2.0 ** (state.attempt_number - 1) if asked is None else asked

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Fault),
            stop=lambda state: state.attempt_number >= fault(state).attempts,
            wait=pause,
            sleep=lambda seconds: time.sleep(seconds),
            before_sleep=lambda state: log.warning(
                f"{self.endpoint}: {fault(state)}; trying again in {pause(state):.0f} s."
            ),
            reraise=True,
        )
        try:
            return retrying(self._attempt, query, can_shrink)
        except _Fault as error:
            raise InputError(
                f"{self.endpoint}: {error}. Replies so far are cached; repeat the command to go on"
            ) from None

    def _attempt(self, query: str, can_shrink: bool) -> dict[str, Any] | None:
        try:
            return self._send(query)
        except _TooSlow:
            if can_shrink:
                return None
            raise _Fault("the query timed out, or its reply was cut short", attempts=3) from None
        except HTTPError as error:
            cause = f"HTTP {error.code} {error.reason}"
            if error.code == 403:
                raise InputError(
                    f"{self.endpoint}: {cause}: this client is banned or not allowed there. Do "
                    "not retry at once; check --contact, or use another --endpoint"
                ) from None
            asked = _seconds(error.headers.get("Retry-After"))
            if asked and asked > _LONGEST_WAIT:
                raise _Fault(
                    f"{cause}; it asks for a pause of {asked / 60:.0f} minutes", 1
                ) from None
            if error.code == 429:
                raise _Fault(cause, pause=60 if asked is None else asked) from None
            raise _Fault(cause, ATTEMPTS if error.code >= 500 else 1, asked) from None
        except EndPointInternalError:
            raise _Fault("HTTP 500") from None
        except SPARQLWrapperException as error:
            raise InputError(f"{self.endpoint}: {' '.join(str(error).split())[:400]}") from None
        except (OSError, HTTPException) as error:
            raise _Fault(f"cannot be reached ({first_line(error)})") from None

    def _send(self, query: str) -> dict[str, Any]:
        if self._is_wikimedia and not self._contact:
            raise InputError(
                "Wikidata asks every client for a contact: set ENTAILED_CONTACT to your e-mail "
                "address or URL. To run a recipe without Wikidata, pass --graph"
            )
        contact = f" ({self._contact})" if self._contact else ""
        agent = (
            f"entailed-bot/{version('entailed')}{contact} SPARQLWrapper/{version('SPARQLWrapper')}"
        )
        service = SPARQLWrapper(self.endpoint, returnFormat=JSON, agent=agent)
        # `setQuery` would guess the kind from any word in a comment, as ADD from "address".
        service.queryString, service.queryType = query, _checked_kind(query)
        service.setOnlyConneg(True)
        service.addCustomHttpHeader("Accept", "application/sparql-results+json")
        service.setMethod(GET if len(query) <= _LONGEST_GET else POST)
        service.setTimeout(_SOCKET_SECONDS)
        try:
            with service.query().response as response:
                body = response.read()
        except (TimeoutError, IncompleteRead):
            raise _TooSlow from None
        except HTTPError as error:
            # QLever gives 429 to a query that it has cancelled, and says why in the body.
            if error.code in _TIMED_OUT or (error.code == 429 and _tells_of_time_out(error)):
                raise _TooSlow from None
            raise
        except EndPointInternalError as error:
            if _TIME_OUT.search(str(error)):
                raise _TooSlow from None
            raise
        if body.lstrip().startswith(b"<"):
            raise InputError(
                f"{self.endpoint}: answered with HTML or XML, not SPARQL results in JSON"
            )
        try:
            # Once rows are streaming, a time-out keeps status 200 and only breaks off the body.
            reply = json.loads(body)
            complete = "vars" in reply["head"] and isinstance(reply["results"]["bindings"], list)
        except (ValueError, KeyError, TypeError):
            complete = False
        if not complete:
            raise _TooSlow
        return reply


def _checked_kind(query: str) -> str:
    """By its first word, past the comments and the prefixes."""
    found = re.match("[A-Za-z]+", _PROLOGUE.sub("", query, count=1))
    if (kind := found[0].upper() if found else "this text") != "SELECT":
        raise InputError(f"only SELECT queries are sent, not {kind}")
    return kind


def _tells_of_time_out(error: HTTPError) -> bool:
    """The reply repeats the query, so only its own account of the fault is searched."""
    text = error.read().decode(errors="replace")
    try:
        return bool(_TIME_OUT.search(json.loads(text)["exception"]))
    except (ValueError, KeyError, TypeError):
        return "Retry-After" not in error.headers and "timed out" in text.lower()


def _seconds(retry_after: str | None) -> float | None:
    """A Retry-After header is a number of seconds, or a date."""
    if retry_after and retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return max(
            0.0, (parsedate_to_datetime(retry_after or "") - datetime.now(UTC)).total_seconds()
        )
    except (TypeError, ValueError):
        return None
