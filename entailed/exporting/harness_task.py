"""The code of an exported lm-evaluation-harness task. It is copied beside the task's data.

It stands alone, so that the task runs where `entailed` is not installed.
"""

import json
from pathlib import Path
from typing import Any


def load(**_: Any) -> Any:
    import datasets

    folder = Path(__file__).parent
    about = json.loads((folder / "names.json").read_text("utf-8"))
    true = {(subject, relation): set(found) for subject, relation, found in about["true"]}
    docs = []
    with (folder / "queries.jsonl").open(encoding="utf-8") as lines:
        for query in map(json.loads, lines):
            names = about["names"] | about["as_said"][query["wording"]][query["relation"]]
            answers = true[query["subject"], query["relation"]]
            pool = [e for e in names if e == query["object"] or e not in answers]
            choices = [query["before"] + names[entity] + query["after"] for entity in pool]
            answer = pool.index(query["object"])
            docs.append({"prompt": query["prompt"], "choices": choices, "answer": answer})
    return datasets.DatasetDict(test=datasets.Dataset.from_list(docs))


def score(doc: dict[str, Any], results: list[tuple[float, bool]]) -> dict[str, float]:
    """Ties are shared. The harness's own `acc` would give them to the first choice."""
    scores = [log_prob for log_prob, _ in results]
    if any(each != each for each in scores):
        raise ValueError("the model gave a score that is not a number")
    own = scores[doc["answer"]]
    better, ties = sum(each > own for each in scores), scores.count(own) - 1
    return {"acc": 0.0 if better else 1 / (1 + ties), "mrr": 1 / (1 + better + ties / 2)}
