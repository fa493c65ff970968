"""Graphs with their own wordings and options, whole-sentence scores, and long probes."""

import json
from pathlib import Path

import pytest
import torch

import entailed
from probes import evaluate
from tests import tiny

TEMPLATES = {
    "P36": ["The capital of [X] is [Y].", "[Y] is the capital of [X] .", "[X] is ruled from [Y]"],
    "P30": ["[X] is located in [Y].", "[X] lies in [Y]."],
    "P131": ["[X] is located in [Y].", "[Y] holds [X]."],
}
OPTIONS = {
    "P36": {"Q1": "Lima", "Q2": "Lima Sur", "Q3": "Oslo", "Q4": "Bern"},
    "P30": {"Q5": "Asia", "Q6": "Europe", "Q7": "Africa"},
    "P131": {"Q8": "the Netherlands", "Q9": "Chad", "Q10": "Peru"},
}
SUBJECTS = {"S1": "peru ", "S2": "Norway", "S3": "Norway", "S4": "J.\xa0R. Land"}


@pytest.fixture
def bear(cli):
    Path("bear").mkdir()
    about = {
        p: {
            "templates": TEMPLATES[p],
            "answer_space_labels": [*o.values()],
            "answer_space_ids": [*o],
        }
        for p, o in OPTIONS.items()
    }
    Path("bear/metadata_relations.json").write_text(json.dumps(about))
    for relation in OPTIONS:
        rows = [
            {"sub_id": entity, "sub_label": name, "obj_label": "-", "answer_idx": at % 3}
            for at, (entity, name) in enumerate(SUBJECTS.items())
        ]
        Path(f"bear/{relation}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    cli("import", "bear", "--out=graph")
    tiny.save("gpt2", Path("base"))


@torch.no_grad()
def plain_score(model, tokenizer, text, score=None):
    ids = [tokenizer.bos_token_id, *tokenizer(text, add_special_tokens=False).input_ids]
    if score == "bare-sentence":
        ids = tokenizer(text).input_ids
    log_probs = model(torch.tensor([ids])).logits[0].log_softmax(1)
    return sum(log_probs[at, token].item() for at, token in enumerate(ids[1:]))


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("rule", [None, "bare-sentence"])
def test_sentences_are_scored_by_bears_rule(bear, rule, normalize):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (k.from_pretrained("base") for k in (AutoModelForCausalLM, AutoTokenizer))
    result = entailed.probe("graph", model="base", score=rule, normalize=normalize)
    assert result.metrics["settings"]["score"] == (rule or "sentence")
    assert len(result.queries) == 4 * 7
    for query in result.queries:
        template, options = (
            TEMPLATES[query["relation"]][query["wording"]],
            OPTIONS[query["relation"]],
        )
        texts = {}
        for entity, name in options.items():
            text = template.replace("[X]", SUBJECTS[query["subject"]]).replace("[Y]", name)
            texts[entity] = text[0].upper() + text[1:]
        scores = {e: plain_score(model, tokenizer, text, rule) for e, text in texts.items()}
        own = query["object"]
        assert query["continuation"] == texts[own] and query["candidates"] == len(options)
        assert query["log_prob"] == pytest.approx(scores[own], abs=1e-3)
        assert query["rank"] == 1 + sum(score > scores[own] for score in scores.values())
        assert query["predicted"] == max(scores, key=scores.get)
        if normalize:
            by_length = max(scores, key=lambda e: scores[e] / len(texts[e]))
            priors = {e: plain_score(model, tokenizer, f" {n}.") for e, n in options.items()}
            by_prior = max(scores, key=lambda e: scores[e] - priors[e])
            assert query["correct_by_length"] == (by_length == own)
            assert query["correct_by_prior"] == (by_prior == own)
    each = [result.metrics["by_wording"][n]["accuracy"] for n in "012"]
    assert result.metrics["wordings"]["mean"] == pytest.approx(sum(each) / 3)
    answers = {}
    for query in result.queries:
        answers.setdefault((query["subject"], query["relation"]), set()).add(query["predicted"])
    assert (
        result.metrics["wordings"]["agreement"] == sum(len(a) == 1 for a in answers.values()) / 12
    )


@pytest.mark.parametrize(("wrap", "same"), [("$A", False), ("<bos> $A", True)])
def test_a_bare_sentence_keeps_a_start_token_that_the_tokenizer_adds(bear, wrap, same):
    how = {"model": tiny.model("gpt2"), "tokenizer": tiny.tokenizer(wrap)}
    bare, usual = (entailed.probe("graph", score=s, **how) for s in ("bare-sentence", None))
    assert (bare.queries == usual.queries) == same


def test_a_template_that_repeats_keeps_its_place(bear):
    about = json.loads((path := Path("bear/metadata_relations.json")).read_text())
    about["P30"]["templates"] = [TEMPLATES["P30"][at] for at in (0, 0, 1)]
    path.write_text(json.dumps(about))
    asked = entailed.probe(entailed.import_graph("bear"), model="base", relations="P30").queries
    assert [" lies in " in query["continuation"] for query in asked] == [False] * 8 + [True] * 4


def test_relations_wordings_and_the_score_can_be_chosen(bear, cli, refused):
    probe = ("probe", "graph", "--model=base", "--out=p")
    assert "did you mean 'P36'" in refused(*probe, "--relation=P366")
    assert "they are 0 to 2" in refused(*probe, "--wording=3")
    assert "--score sentence" in refused(*probe, "--relation=P131", "--wording=1", "--score=answer")
    assert "--score answer" in refused(*probe, "--generate")
    cli(*probe, "--relation=P131", "--score=answer", "--generate")
    queries = entailed.ProbeResult.load("p").queries
    assert {(q["relation"], q["wording"]) for q in queries} == {("P131", 0)}
    assert " Norway is located in" in {q["prompt"] for q in queries}
    assert " the Netherlands." in {q["continuation"] for q in queries}


def test_two_probes_are_compared_for_each_relation(bear, cli):
    tiny.save("llama", Path("other"))
    for model in ("base", "other"):
        assert (
            "The mean of the wordings"
            in cli("probe", "graph", f"--model={model}", f"--out=p-{model}").out
        )
    cli("report", "p-base", "p-other")
    page = Path("report.html").read_text("utf-8")
    shares = [
        entailed.ProbeResult.load(f"p-{m}").metrics["by_relation"]["P36"]["accuracy"]
        for m in ("base", "other")
    ]
    assert f"<td>P36<td>12<td>{shares[0]:.1%}<td>{shares[1]:.1%}" in page


def test_a_killed_probe_resumes_and_another_probe_does_not(bear, monkeypatch):
    monkeypatch.setattr(evaluate, "CHUNK", 2)
    whole = entailed.probe("graph", model="base")
    calls, answer = [], evaluate._answer

    def counted(*arguments):
        calls.append(1)
        if len(calls) in (5, 100):
            raise KeyboardInterrupt
        return answer(*arguments)

    monkeypatch.setattr(evaluate, "_answer", counted)
    with pytest.raises(KeyboardInterrupt):
        entailed.probe("graph", model="base", out="p")
    assert not Path("p").exists()
    calls[:] = [1] * 99
    with pytest.raises(KeyboardInterrupt):
        entailed.probe("graph", model="base", out="p", normalize=True)
    calls[:] = [1] * 5
    assert entailed.probe("graph", model="base", out="p").queries == whole.queries
    assert len(calls) - 5 == 14 - 4 and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    "sources", [["lama/TREx"], ["lama/TREx/P19.jsonl", "lama/relations.jsonl"]]
)
def test_lamas_files_import(cli, sources):
    Path("lama/TREx").mkdir(parents=True)
    row = {"sub_uri": "Q1", "sub_label": "Ann", "obj_uri": "Q2", "obj_label": "Rome"}
    Path("lama/TREx/P19.jsonl").write_text(json.dumps({**row, "predicate_id": "P19"}))
    relation = {"relation": "P19", "template": "[X] was born in [Y] .", "label": "place of birth"}
    Path("lama/relations.jsonl").write_text(json.dumps(relation))
    graph = entailed.import_graph(sources)
    assert (graph.entities, graph.facts) == ({"Q1": "Ann", "Q2": "Rome"}, (("Q1", "P19", "Q2"),))
    assert graph.source["templates"] == {"P19": ["[X] was born in [Y] ."]}


def test_a_damaged_benchmark_is_refused(bear, refused):
    Path("bear/P30.jsonl").write_text('\n{"sub_id": "a", "sub_label": "A", "answer_idx": 7}')
    assert "P30.jsonl:2: `answer_idx`" in refused("import", "bear", "--out=g")
    Path("bear/P30.jsonl").unlink()
    assert "'P30', which has no file" in refused("import", "bear", "--out=g")


def test_teach_reports_what_was_forgotten(bear, cli, study, brief):
    teach = ("teach", study.graph, "--model=base", "--steps=2", "--out=m")
    assert "On the facts of --check" in cli(*teach, "--check=graph").out
    about = json.loads(Path("m/teach.json").read_text())
    for moment, model in (("before", "base"), ("after", "m")):
        expected = entailed.probe("graph", model=model, wordings=0).metrics
        wanted = {key: expected[key] for key in ("accuracy", "interval")}
        assert about[moment]["check"] == {"queries": 12, **wanted}


def test_all_of_bear_imports(shared_data):
    graph = entailed.import_graph(shared_data / "bear")
    assert (len(graph.facts), len(graph.relations)) == (7731, 60)
    sizes = [len(graph.source["options"][fact.relation]) for fact in graph.facts]
    assert sum(1 / size for size in sizes) / 7731 == pytest.approx(0.0468, abs=5e-5)


def write_lama(relation, *pairs):
    Path("TREx").mkdir(exist_ok=True)
    keys = ("sub_uri", "sub_label", "obj_uri", "obj_label")
    rows = (json.dumps(dict(zip(keys, pair.split(), strict=True))) for pair in pairs)
    Path(f"TREx/{relation}.jsonl").write_text("\n".join(rows))


@pytest.mark.parametrize("how", [{}, {"score": "answer"}, {"templates": "natural"}])
@pytest.mark.parametrize(("typed", "candidates"), [(True, 2), (False, 5)])
def test_namesakes_are_one_candidate_under_their_real_label(cli, study, how, typed, candidates):
    write_lama("P36", "Q1 France Q11 Paris", "Q2 Italy Q12 Rome", "Q3 Lamar Q13 Paris")
    write_lama("P495", "Q21 Paris Q1 France", "Q22 Rome Q2 Italy")
    rows = [{"relation": r, "template": f"[X] {r} [Y] ."} for r in ("P36", "P495")]
    Path("relations.jsonl").write_text("\n".join(map(json.dumps, rows)))
    graph = entailed.import_graph("TREx")
    found = entailed.probe(graph, model=study.base, typed=typed, **how)
    assert (
        len(found.queries) == 5 and found.metrics["split_hash"] == entailed.Split.whole(graph).hash
    )
    for query in found.queries:
        assert "(Q" not in query["prompt"] + query["continuation"]
        assert query["candidates"] == candidates


def test_sentences_with_no_subject_are_refused(refused):
    row = {"masked_sentences": ["Cats [MASK]."], "obj_label": "purr", "sub_label": "Squad"}
    Path("test.jsonl").write_text(json.dumps(row))
    assert "test.jsonl:1: is a sentence with a gap" in refused("import", "test.jsonl", "--out=g")
