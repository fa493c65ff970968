"""Exact filtered ranks: ours against lm-evaluation-harness, and ours with ten times the names.

Both get the same model in fp32 on the CPU, and the same threads. Loading is not timed; tokenising,
and our check of the model, are. The peer's ranks are compared with ours.
"""

import argparse
import random
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from common import describe, isolated

import entailed
from entailed import Split
from finetune.models.sources.loading import load_model
from finetune.models.sources.model_ref import ModelRef
from kg.graph import Fact
from phrasing.names import invent
from phrasing.sentences.templates import Templates
from probes.evaluate import evaluate
from probes.queries import Candidates
from probes.query_sets import QuerySet, Ranking
from probes.ranking.rank import Rank
from probes.settings import ProbeSettings


def ours(name: str, split: Split, facts: list[Fact], top: int | None = None) -> tuple[float, list]:
    """Seconds a query, as the median of three whole probes, and the records."""
    source, seconds = ModelRef(name), []
    model, tokenizer = load_model(source).eval(), source.tokenizer()
    for _ in range(3):
        began = time.perf_counter()
        asked = QuerySet.ranked("facts", Ranking(split, Templates(), ProbeSettings(top=top)), facts)
        records = evaluate(model, tokenizer, [asked]).records["facts"]
        seconds.append((time.perf_counter() - began) / len(facts))
    return median(seconds), records


def harness(name: str, split: Split, facts: list[Fact]) -> tuple[float, int, list[float]]:
    """Seconds a query at its best batch size, that size, and the ranks."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    source, answers = ModelRef(name), Candidates(split, False).answers
    model, tokenizer = load_model(source).eval(), source.tokenizer()

    def rank(size: int, asked: list[Fact]) -> tuple[float, list[float]]:
        peer, began, ranks = HFLM(model, tokenizer=tokenizer, batch_size=size), time.time(), []
        for subject, relation, answer in asked:
            prompt, before, after = Templates().question(split.entities[subject], relation)
            pool = [answer, *(e for e in split.entities if e not in answers[subject, relation])]
            texts = [(prompt, before + split.entities[entity] + after) for entity in pool]
            requests = [Instance("loglikelihood", {}, pair, 0) for pair in texts]
            score, *rivals = (s for s, _ in peer.loglikelihood(requests, disable_tqdm=True))
            ranks.append(Rank.of(score, rivals).rank)
        return (time.time() - began) / len(asked), ranks

    best = min((8, 16, 32, 64, 128), key=lambda size: rank(size, facts[:1])[0])
    seconds, ranks = rank(best, facts)
    return seconds, best, ranks


def padded(split: Split, size: int) -> Split:
    taken = set(split.entities.values())
    fresh = [name for name in invent(2 * size, 1) if name not in taken][: size - len(taken)]
    return replace(split, entities={**split.entities, **{f"x{i}": n for i, n in enumerate(fresh)}})


def compare(label: str, name: str, split: Split, facts: list[Fact], peer_queries: int) -> None:
    (seconds, records), _ = isolated(ours, name, split, facts)
    (slow, size, ranks), _ = isolated(harness, name, split, facts[:peer_queries])
    same = sum(record["rank"] == rank for record, rank in zip(records, ranks, strict=False))
    print(
        f"{label}: ours {1e3 * seconds:.1f} ms a query ({len(facts)} queries), harness "
        f"{1e3 * slow:.0f} ms (batch {size}): {slow / seconds:.1f}x; "
        f"{same} of {len(ranks)} ranks equal",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--work", type=Path, default=Path("runs/probe-speed"))
    parser.add_argument("--peer-queries", type=int, default=8)
    parser.add_argument("--train-only", action="store_true", help="make the model, and stop")
    parser.add_argument("--untrained-only", action="store_true", help="time the worst case alone")
    options = parser.parse_args()

    split = entailed.split(entailed.world("succession", entities=512))
    facts = random.Random(0).sample(split.train, len(split.train))
    describe("lm-eval")
    if not options.train_only:
        few = facts[: options.peer_queries]
        compare("untrained", options.model, split, few, len(few))
        (seconds, _), _ = isolated(ours, options.model, split, facts[:32], 1)
        print(f"untrained, --top 1: {1e3 * seconds:.1f} ms a query", flush=True)
    if options.untrained_only:
        return
    corpus = options.work / "corpus.jsonl"
    entailed.phrase(
        split, style="next-state", length=1, templates="possessive", out=corpus, force=True
    )
    settings = {"steps": 900, "batch_size": 64, "group": 2, "lr": 1e-3, "loss": "answers"}
    settings["start_token"] = False  # So that both models are read by one tokenizer.
    tuned = str(entailed.finetune(corpus, model=options.model, out=options.work / "m", **settings))
    if options.train_only:
        return
    records = entailed.probe(split, model=tuned, facts="train", top=1).queries
    right = {(r["subject"], r["relation"], r["object"]) for r in records if r["correct"] == 1}
    learned = [fact for fact in facts if fact in right]
    print(f"The model has learned {len(learned)} of {len(facts)} training facts.")

    compare("finetuned", tuned, split, learned, options.peer_queries)
    times = []
    for size in (3_500, 35_000):
        (seconds, _), peak = isolated(ours, tuned, padded(split, size), learned)
        times.append(seconds)
        print(f"{size:,} names: {1e3 * seconds:.1f} ms a query, {peak:.2f} GB", flush=True)
    print(f"Ten times the names take {times[1] / times[0]:.2f}x the time.")


if __name__ == "__main__":
    main()
