import csv
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import entailed
from entailed import Graph, InputError
from kg.wikidata import client
from tests.sparql import oxigraph, proxy

UNKNOWN = "<http://www.wikidata.org/.well-known/genid/1f>"


def term(person, office, previous=None, following=None, rank="Normal", kind="Q5"):
    links = "".join(
        f"; pq:{name} {value if value.startswith('<') else 'wd:' + value} "
        for name, value in (("P1365", previous), ("P1366", following))
        if value
    )
    statement = f"[ ps:P39 wd:{office} ; wikibase:rank wikibase:{rank}Rank {links}]"
    return f"wd:{person} wdt:P31 wd:{kind} ; p:P39 {statement} .\n"


WORLD = "".join(
    [
        # A clean chain: Q11, Q12 (also known by its old id, Q92), Q13.
        term("Q11", "Q1", UNKNOWN, "Q92"),
        term("Q12", "Q1", "Q11", "Q13", rank="Preferred"),
        term("Q12", "Q1", None, "Q19", rank="Deprecated"),
        term("Q13", "Q1", None, "Q18"),
        term("Q17", "Q1", "Q11", kind="Q95074"),
        "wd:Q92 owl:sameAs wd:Q12 . wd:Q18 wdt:P31 wd:Q43229 . wd:Q91 owl:sameAs wd:Q1 .",
        'wd:Q11 rdfs:label "Ann"@en, "Anna"@mul, "Anne"@fr . wd:Q12 rdfs:label "Bo"@mul .',
        # A second term, a branch, a self-loop and a ring.
        term("Q21", "Q2", None, "Q22") + term("Q21", "Q2", None, "Q23"),
        term("Q24", "Q2", "Q26") + term("Q25", "Q2", "Q26"),
        term("Q27", "Q2", None, "Q27") + term("Q28", "Q2", "Q29", "Q29"),
        # A family whose links are each stated from one end only.
        f"wd:Q31 wdt:P22 wd:Q93 ; wdt:P25 {UNKNOWN} . wd:Q93 owl:sameAs wd:Q32 .",
        "wd:Q33 wdt:P40 wd:Q32, wd:Q33 . wd:Q34 wdt:P25 wd:Q31 . wd:Q31 wdt:P40 wd:Q35 .",
    ]
)


@pytest.fixture(scope="module")
def port():
    with oxigraph(WORLD) as found:
        yield found


@pytest.fixture(autouse=True)
def waits(tmp_path_factory, monkeypatch, request):
    """An empty cache, and pauses that are recorded rather than made."""
    monkeypatch.setenv("ENTAILED_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made = []
    if not request.node.get_closest_marker("live"):
        monkeypatch.setattr(client, "time", SimpleNamespace(sleep=made.append))
    return made


@pytest.fixture
def service(port):
    with proxy(port) as state:
        yield state


def succession(service, **options):
    return entailed.extract_wikidata(
        "succession", offices=["Q91", "Q2"], endpoint=service.url, **options
    )


def test_a_succession(service):
    graph = succession(service, contact="someone@example.org")
    assert graph.entities == {"Q11": "Ann", "Q12": "Bo", "Q13": "Q13"}
    assert [f for f in graph.facts if f.relation == "successor"] == [
        ("Q11", "successor", "Q12"),
        ("Q12", "successor", "Q13"),
    ]
    assert len(graph.facts) == 4 and len(graph.constraints) == 2
    assert graph.source["counts"] == {
        "unknown values dropped": 1,
        "redirects followed": 1,
        "items that are not human dropped": 1,
        "pairs dropped for second terms or offices": 2,
        "pairs dropped for other branches": 2,
        "pairs dropped for loops": 3,
        "entities without a label": 1,
    }
    for request in service.requests:
        agent = r"entailed-bot/\S+ \(someone@example\.org\) SPARQLWrapper/\S+"
        assert re.fullmatch(agent, request.headers["User-Agent"])
        assert request.headers["Accept"] == "application/sparql-results+json"


def test_a_family(cli, service):
    cli("extract", "wikidata", "family", "--root", "Q93", "--endpoint", service.url, "--out", "g")
    facts = Graph.load("g").facts
    pairs = {
        r: {s[2] + o[2] for s, q, o in facts if q == r} for r in ("parent", "child", "grandparent")
    }
    assert pairs == {
        "parent": {"12", "23", "41", "51"},
        "child": {"21", "32", "14", "15"},
        "grandparent": {"13", "42", "52"},
    }
    assert (
        len(
            entailed.extract_wikidata(
                "family", root="Q31", entities=3, endpoint=service.url
            ).entities
        )
        == 3
    )


TIMEOUT = (500, {}, b"java.util.concurrent.TimeoutException")


@pytest.mark.parametrize(
    "start",
    [
        "# Each office\n# and its address\n# and movements\n",
        "PREFIX add: <http://e.org/drop#> # to copy\nBASE <http://e.org/load/>",
        "prefix:<http://e.org/>",
    ],
)
def test_a_query_is_known_by_its_first_word(service, start):
    select = client.Client(service.url).select
    assert select(start + "select * { ?s ?p ?o } LIMIT 1")["results"]["bindings"]
    with pytest.raises(InputError, match="not ASK"):
        select(start + "# select\nASK { ?s ?p ?o }")


@pytest.mark.parametrize(
    ("faults", "pauses"),
    [
        ([(429, {"Retry-After": 7}, b"")], [7]),
        ([(429, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, b"")], [0]),
        ([(429, {}, b"")], [60]),
        ([(429, {}, b'{"exception": "Slow down", "query": "# timed out"}')], [60]),
        ([(502, {}, b""), (503, {}, b""), (500, {}, b""), "drop"], [1, 2, 4, 8]),
        (["cut"], []),
        ([None, None, TIMEOUT, "cut"], [1]),
        ([None, None, None, "cut", "cut"], []),
    ],
)
def test_faults_change_nothing_and_a_repeat_works_offline(service, waits, faults, pauses):
    service.faults += faults
    graph, asked = succession(service), len(service.requests)
    assert waits == pauses and not service.faults
    assert succession(service) == graph and len(service.requests) == asked
    assert succession(service, refresh=True) == graph and len(service.requests) > asked


@pytest.mark.parametrize(
    "fault", [TIMEOUT, (504, {}, b""), (429, {}, b'{"exception": "Operation timed out."}')]
)
def test_a_query_that_times_out_is_halved_not_repeated(service, fault):
    service.faults += [None, None, fault]
    succession(service)
    assert [re.findall(r"office \{ (.*) \}", r.query) for r in service.requests[2:5]] == [
        ["wd:Q1 wd:Q2"],
        ["wd:Q1"],
        ["wd:Q2"],
    ]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([(403, {}, b"")], "banned"),
        ([(400, {}, b"Parse error")], "Parse error"),
        ([(429, {"Retry-After": 86400}, b"")], "1440 minutes"),
        ([(503, {}, b"")] * 5, "HTTP 503"),
        ([(429, {"Retry-After": 1}, b"")] * 5, "HTTP 429"),
        (["cut"] * 4, "cut short"),
        ([(200, {}, b"<html>")], "not SPARQL results"),
    ],
)
def test_faults_that_end_it_and_the_repeat_resumes(cli, refused, service, faults, message):
    command = [
        "extract",
        "wikidata",
        "succession",
        "--office=Q91",
        "--office=Q2",
        "--endpoint",
        service.url,
        "--out",
        "g",
    ]
    service.faults += [None, None, *faults]
    assert message in refused(*command)
    assert len(service.requests) == 2 + len(faults)
    cli(*command)
    assert [request.query for request in service.requests].count(service.requests[0].query) == 1
    assert len(Graph.load("g").entities) == 3


def test_the_cache_is_per_endpoint(port, service):
    succession(service)
    with proxy(port) as other:
        succession(other)
        assert len(other.requests) == len(service.requests)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["family", "--root", "Q1 } . ?s ?p ?o"], "not a Wikidata item id"),
        (["succession", "--office", "P39"], "not a Wikidata item id"),
        (["succession", "--root", "Q1"], "--root is for a family"),
        (["family", "--endpoint", "localhost/query"], "http(s) URL"),
    ],
)
def test_bad_input_sends_nothing(refused, service, extra, message):
    assert message in refused(
        "extract", "wikidata", "--endpoint", service.url, *extra, "--out", "g"
    )
    assert not service.requests


def test_wikidata_itself_is_not_asked_without_a_contact(monkeypatch):
    monkeypatch.delenv("ENTAILED_CONTACT", raising=False)
    monkeypatch.setattr(client, "SPARQLWrapper", lambda *_, **__: pytest.fail("made a request"))
    with pytest.raises(InputError, match="ENTAILED_CONTACT"):
        entailed.extract_wikidata("family")


def test_any_query(cli, refused, service):
    body = "{ ?who ?how ?whom FILTER(STRENDS(STR(?how), 'P40')) }"
    Path("q.rq").write_text(f"# {'long ' * 400}\nSELECT ?who ?how ?whom WHERE {body}")
    command = ["extract", "sparql", "q.rq", "--endpoint", service.url, "--out"]
    cli(*command, "g", "--map", "P40=child")
    assert ("Q31", "child", "Q35") in Graph.load("g").facts and service.requests[0].method == "POST"
    Path("q.rq").write_text(f"ASK {body}")
    assert "only SELECT" in refused(*command, "h") and len(service.requests) == 1


@pytest.fixture(scope="module")
def real(shared_data):
    """The shared graphs in Wikidata's shape, and two of its own exports."""

    def rows(path):
        return [line.split("\t") for line in (shared_data / path).read_text("utf-8").splitlines()]

    lines = [f"wd:{s} wdt:{r} wd:{o} ." for s, r, o in rows("wikidata-family/triples.tsv")]
    for item, label in rows("wikidata-family/labels.tsv") + rows("wikidata-succession/labels.tsv"):
        language = "en" if int(item[-1]) else "mul"
        lines.append(f"wd:{item} rdfs:label {json.dumps(label, ensure_ascii=False)}@{language} .")
    with (shared_data / "wikidata-succession/statements.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            lines.append(term(row["person"], row["office"], row["replaces"], row["replaced_by"]))
    exports = (path.read_text("utf-8") for path in shared_data.glob("wikidata-formats/*.ttl"))
    with oxigraph("\n".join(lines), *exports) as found:
        yield f"http://127.0.0.1:{found}/query"


@pytest.mark.xdist_group("real")
@pytest.mark.parametrize("kind", ["succession", "family"])
def test_the_defaults_yield_512_people(real, kind):
    graph = entailed.extract_wikidata(kind, endpoint=real)
    assert len(graph.entities) == 512 and sum(e == name for e, name in graph.entities.items()) < 10
    assert len(entailed.split(graph).held_out) == round(len(graph.facts) / 10)


@pytest.mark.xdist_group("real")
def test_wikidatas_own_export_gives_what_its_file_does(real, shared_data):
    stated = entailed.import_graph(shared_data / "wikidata-formats" / "Q53713.ttl").facts
    graph = entailed.extract_wikidata("family", root="Q53713", endpoint=real)
    assert graph.entities["Q53713"] == "Olof Palme"
    expected = {o for s, r, o in stated if s == "Q53713" and r in ("P22", "P25", "P40")}
    assert {o for s, r, o in graph.facts if s == "Q53713" and r != "grandparent"} == expected


@pytest.mark.xdist_group("real")
def test_a_recipe_extracts_by_default(real, tmp_path, study):
    changes = {"endpoint": real, "model": str(study.base), "seeds": 0, "graph.entities": 16}
    entailed.run("llm-converse-small", out=tmp_path, only="untrained", set=changes)
    graph = Graph.load(tmp_path / "untrained/seed-0/graph")
    assert "Q9439" in graph.entities and graph.source["renamed"]


@pytest.mark.live
@pytest.mark.skipif(not os.environ.get("ENTAILED_LIVE"), reason="set ENTAILED_LIVE to ask Wikidata")
@pytest.mark.parametrize("kind", ["succession", "family"])
def test_the_live_service(kind):
    assert len(entailed.extract_wikidata(kind).entities) == 512
