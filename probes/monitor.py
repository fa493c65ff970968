"""The probe that runs during training. Its figures are logged, and steer nothing."""

from collections.abc import Callable
from typing import Any

from kg.split import Split
from phrasing.sentences.phrasebook import Phrasebook
from probes import general_text
from probes.evaluate import evaluate, prober_for
from probes.queries import choose_facts
from probes.query_sets import QuerySet, Ranking
from probes.settings import ProbeSettings
from probes.summaries.analyses import numbered
from probes.summaries.metrics import answer_bits, mean_correct


def monitor(
    split: Split, phrasebook: Phrasebook, settings: ProbeSettings, seed: int, tokenizer: Any
) -> Callable[[Any], dict[str, Any]]:
    """Make the function that takes a model, and gives a line of `probes.jsonl`."""
    limit = min(settings.limit or settings.watch, settings.watch)
    held_out = choose_facts(split, "held-out", limit, seed) if split.held_out else []
    facts = held_out + choose_facts(split, "train", limit, seed)
    quick = settings.model_copy(update={"top": 1, "generate": False, "chat": phrasebook.chat})
    ranking = Ranking(split, phrasebook.wordings(split)[0], quick)
    prober = prober_for(ranking, tokenizer)
    for fact in facts:
        # What is wrong with a wording should be raised before any training.
        prober.prepare(prober.question([fact]))
    pieces = general_text.read_pieces(settings.general_text) if settings.general_text else []
    query_sets = [QuerySet.ranked("facts", ranking, facts), general_text.passages(pieces)]
    places = {fact: at for at, fact in enumerate(numbered(split))}
    numbers = [places[fact] for fact in facts]
    depths = sorted({split.held_out[fact] for fact in held_out})

    def measure(model: Any) -> dict[str, Any]:
        found = evaluate(model, tokenizer, query_sets, settings).records
        records = found["facts"]
        right = {n for n, record in zip(numbers, records, strict=True) if record["correct"] == 1}
        line = {
            "accuracy": mean_correct(records[: len(held_out)]) if held_out else None,
            "train_accuracy": mean_correct(records[len(held_out) :]),
            "by_depth": {d: mean_correct([r for r in records if r["depth"] == d]) for d in depths},
        }
        if split.has_controls:
            bits = answer_bits(split, records[len(held_out) :])
            line |= {"train_bits": bits["loss"], "baseline_bits": bits["baseline"]}
        if pieces:
            line["general_bits"] = general_text.bits_per_byte(found[general_text.NAME])
        return {**line, "right": sorted(right), "wrong": sorted(set(numbers) - right)}

    return measure
