"""A seeded sample of BEAR's facts in each template: our speed and answers against lm-pub-quiz's.

Both get the same model in fp32 on the CPU, and the same threads. Loading is not timed.
It needs `pip install lm-pub-quiz`.
"""

import argparse
import json
import time
from pathlib import Path

from common import describe, isolated

import entailed
from finetune.models.sources.loading import load_model
from finetune.models.sources.model_ref import ModelRef

NEAR_TIE = 0.01


def ours(name: str, graph: entailed.Graph, facts: int, top: int | None) -> tuple[float, list]:
    source = ModelRef(name)
    model, tokenizer, began = load_model(source), source.tokenizer(), time.perf_counter()
    result = entailed.probe(graph, model=model, tokenizer=tokenizer, limit=facts, top=top)
    return time.perf_counter() - began, result.queries


def peer(name: str, folder: Path, queries: list) -> tuple[float, int, list[dict[str, float]]]:
    """Seconds at its best batch size, that size, and the score of each query's options."""
    from lm_pub_quiz import Evaluator

    source = ModelRef(name)
    evaluator = Evaluator.from_model(load_model(source).eval(), "CLM", tokenizer=source.tokenizer())
    about = json.loads((folder / "metadata_relations.json").read_text("utf-8"))
    subjects = {
        (path.stem, row["sub_id"]): row["sub_label"]
        for path in folder.glob("P*.jsonl")
        for row in map(json.loads, path.read_text("utf-8").splitlines())
    }

    def score(size: int, asked: list) -> tuple[float, list[dict[str, float]]]:
        began, found = time.perf_counter(), []
        for query in asked:
            relation = about[query["relation"]]
            scores = evaluator.evaluate_instance(
                template=relation["templates"][query["wording"]],
                answers=relation["answer_space_labels"],
                subject=subjects[query["relation"], query["subject"]],
                reduction="sum",
                batch_size=size,
            )
            found.append(dict(zip(relation["answer_space_ids"], scores, strict=True)))
        return time.perf_counter() - began, found

    best = min((8, 16, 32, 64), key=lambda size: score(size, queries[:: len(queries) // 6])[0])
    seconds, scores = score(best, queries)
    return seconds, best, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="BEAR's, with metadata_relations.json")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--facts", type=int, default=40)
    options = parser.parse_args()
    describe("lm-pub-quiz")
    graph = entailed.import_graph(options.folder)
    (seconds, queries), peak = isolated(ours, options.model, graph, options.facts, None)
    (quick, _), _ = isolated(ours, options.model, graph, options.facts, 1)
    (slow, size, scores), peer_peak = isolated(peer, options.model, options.folder, queries)
    print(f"{len(queries)} queries. lm-pub-quiz: {slow:.1f} s (batch {size}), {peer_peak:.1f} GB")
    print(f"ours: {seconds:.1f} s, {slow / seconds:.1f}x, {peak:.1f} GB")
    print(f"ours with --top 1: {quick:.1f} s, {slow / quick:.1f}x")
    pairs = list(zip(queries, scores, strict=True))
    gaps = [max(own.values()) - own[query["predicted"]] for query, own in pairs]
    error = max(abs(query["log_prob"] - own[query["object"]]) for query, own in pairs)
    print(
        f"Another answer on {sum(gap > NEAR_TIE for gap in gaps)} queries, and a near-tie on "
        f"{sum(0 < gap <= NEAR_TIE for gap in gaps)}; scores differ by at most {error:.1e}"
    )


if __name__ == "__main__":
    main()
