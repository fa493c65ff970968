"""An outside test of `teach`: a seeded sample of CounterFact's edits, taught all at once.

Training sees each record's `requested_rewrite` and nothing else. Scores follow MEMIT's definitions,
and come from transformers alone, not from our scorer. Finished arms in --out are not trained again.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean

from common import describe, isolated

import entailed
from kg.graph import Fact

ARMS = ("untaught", "plain", "teach")


def sample(path: Path, count: int, seed: int) -> list[dict]:
    """No two edits of it ask the same question."""
    distinct = {}
    for record in json.loads(path.read_text("utf-8")):
        edit = record["requested_rewrite"]
        distinct.setdefault((edit["subject"], edit["relation_id"]), record)
    return random.Random(seed).sample(list(distinct.values()), count)


def teach(edits: list[dict], model: str, out: Path, seed: int) -> None:
    facts = sorted(Fact(e["subject"], e["relation_id"], e["target_new"]["str"]) for e in edits)
    names = {name: name for fact in facts for name in (fact.subject, fact.object)}
    wordings: dict[str, list[str]] = {}
    for relation, prompt in sorted({(edit["relation_id"], edit["prompt"]) for edit in edits}):
        wordings.setdefault(relation, []).append(prompt.format("[X]") + " [Y]")
    (templates := out.with_name("templates.json")).write_text(json.dumps(wordings), "utf-8")
    graph = entailed.Graph(names, tuple(facts), ())
    entailed.teach(graph, model=model, templates=templates, out=out, seed=seed)


def plain(edits: list[dict], model: str, out: Path, seed: int) -> None:
    """Every weight, on the edits as they are given, for 16 epochs at the default rate."""
    rows = []
    for edit in edits:
        text = (prompt := edit["prompt"].format(edit["subject"])) + " " + edit["target_new"]["str"]
        rows.append(json.dumps({"text": text + ".", "answers": [[len(prompt) + 1, len(text)]]}))
    (corpus := out.with_name("plain.jsonl")).write_text("\n".join(rows), "utf-8")
    settings = {"steps": len(edits), "batch_size": 16, "loss": "answers", "precision": "fastest"}
    entailed.finetune(corpus, model=model, out=out, seed=seed, start_token=False, **settings)


def score(records: list[dict], name: str) -> dict[str, float]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, use_kernels=False
    ).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(name)

    def ask(prompts: list[str], targets: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """For each target and prompt: its mean log-probability, and whether it would be written."""
        starts, found = tokenizer(prompts)["input_ids"], {}
        ends = [tokenizer(" " + each, add_special_tokens=False)["input_ids"] for each in targets]
        for before in {tuple(end[:-1]) for end in ends}:
            rows = [torch.tensor([*start, *before]) for start in starts]
            states = model.base_model(torch.nn.utils.rnn.pad_sequence(rows, True))[0]
            last = [
                state[len(s) - 1 : len(r)] for state, s, r in zip(states, starts, rows, strict=True)
            ]
            found[before] = model.get_output_embeddings()(torch.stack(last)).log_softmax(-1)
        after = [(found[tuple(end[:-1])], end) for end in ends]
        means = [each[:, range(len(end)), end].mean(1) for each, end in after]
        written = [(each.argmax(-1) == torch.tensor(end)).all(1) for each, end in after]
        return torch.stack(means), torch.stack(written)

    rows = []
    for record in records:
        edit, others = record["requested_rewrite"], record["paraphrase_prompts"]
        prompts = [edit["prompt"].format(edit["subject"]), *others, *record["neighborhood_prompts"]]
        (new, true), (written, _) = ask(
            prompts, [edit[f"target_{k}"]["str"] for k in ("new", "true")]
        )
        reworded, near = slice(1, 1 + len(others)), slice(1 + len(others), None)
        rows.append(
            {
                "efficacy": (new > true)[0],
                "paraphrase": (new > true)[reworded],
                "neighbourhood": (true > new)[near],
                "generated": written[0],
                "generated, paraphrase": written[reworded],
                "generated, neighbours": written[near],
            }
        )
    return {key: fmean(float(row[key].float().mean()) for row in rows) for key in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="counterfact.json")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--edits", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    describe()
    records, seed = sample(options.file, options.edits, options.seed), options.seed
    edits = [record["requested_rewrite"] for record in records]
    options.out.mkdir(parents=True, exist_ok=True)
    for arm in options.arms:
        folder = options.out / arm
        if arm == "plain":
            isolated(plain, edits, options.model, folder, seed)
        elif arm != "untaught":
            isolated(teach, edits, options.model, folder, seed)
        figures, _ = isolated(score, records, options.model if arm == "untaught" else str(folder))
        print(
            arm + ":", "; ".join(f"{key} {share:.1%}" for key, share in figures.items()), flush=True
        )


if __name__ == "__main__":
    main()
