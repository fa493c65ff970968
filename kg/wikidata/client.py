"""A SPARQL client that keeps to the Wikidata Query Service's rules, and caches every reply."""

import json
import os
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

from filelock import FileLock
from SPARQLWrapper import GET, JSON, POST, SPARQLWrapper
from SPARQLWrapper.SPARQLExceptions import EndPointInternalError, SPARQLWrapperException

from kg import files
from kg.errors import InputError, first_line, log
from kg.wikidata.terms import checked_item, shorten

WIKIDATA = "https://query.wikidata.org/sparql"
ATTEMPTS = 5
_SOCKET_SECONDS = 75
"""Past the service's own limit of 60, so that its verdict arrives first."""
_LONGEST_WAIT = 900
_LONGEST_GET = 1500
_TIMED_OUT = (408, 504, 524)
"""A gateway may give up before the service does."""


class _TooSlow(Exception):
    """The query ran out of time. A smaller one may not."""


class Client:
    def __init__(
        self, endpoint: str = WIKIDATA, contact: str | None = None, refresh: bool = False
    ) -> None:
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
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "entailed")
        self._cache = Path(
            os.environ.get("ENTAILED_CACHE") or home, "sparql", files.digest(endpoint)
        )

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
        for attempt in range(1, ATTEMPTS + 1):
            wait = 2.0 ** (attempt - 1)
            try:
                return self._send(query)
            except _TooSlow:
                if can_shrink:
                    return None
                cause = "the query timed out, or its reply was cut short"
                if attempt >= 3:
                    break
            except HTTPError as error:
                cause = f"HTTP {error.code} {error.reason}"
                if error.code == 403:
                    raise InputError(
                        f"{self.endpoint}: {cause}: this client is banned or not allowed there. Do "
                        "not retry at once; check --contact, or use another --endpoint"
                    ) from None
                if error.code < 500 and error.code != 429:
                    break
                asked = _seconds(error.headers.get("Retry-After"))
                wait = asked if asked is not None else 60 if error.code == 429 else wait
                if wait > _LONGEST_WAIT:
                    cause += f"; it asks for a pause of {wait / 60:.0f} minutes"
                    break
            except EndPointInternalError:
                cause = "HTTP 500"
            except SPARQLWrapperException as error:
                detail = " ".join(str(error).split())[:400]
                raise InputError(f"{self.endpoint}: {detail}") from None
            except (OSError, HTTPException) as error:
                cause = f"cannot be reached ({first_line(error)})"
            if attempt < ATTEMPTS:
                log.warning(f"{self.endpoint}: {cause}; trying again in {wait:.0f} s.")
                time.sleep(wait)
        raise InputError(
            f"{self.endpoint}: {cause}. Replies so far are cached; repeat the command to go on"
        )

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
        service.setQuery(query)
        if service.queryType != "SELECT":
            raise InputError(f"only SELECT queries are sent, not {service.queryType}")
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
            if error.code in _TIMED_OUT:
                raise _TooSlow from None
            raise
        except EndPointInternalError as error:
            if "timeout" in str(error).lower() or "timed out" in str(error).lower():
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
