"""What `teach` measured: its files, its table, and its page."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from entailed.display import percent, span
from entailed.reporting.html import render
from kg.common import files
from kg.graph import Fact
from probes import general_text
from probes.query_sets import Record
from probes.summaries.intervals import interval, paired
from probes.summaries.metrics import mean_correct

MARKER = "teach.json"
PARTS = {
    "taught": "Taught facts",
    "taught_unseen": "Taught facts, unseen wordings",
    "paths_unseen": "Two-step paths, unseen wordings",
    "lists_unseen": "Whole lists, an unseen wording",
    "typed": "Questions as people type them",
    "by_heading": "By the column's heading",
    "system_prompt": "Under a system prompt",
    "later_turn": "As a later turn",
    "by_value": "Lists by a value",
    "lookup": "Looked up by a code",
    "yes_no": "Yes or no, half of each",
    "false_premise": "A false premise put right",
    "summary": "Tell me about it",
    "paths_one": "Paths never taught, one answer",
    "paths_several": "Paths never taught, several answers",
    "unknown_name": "Refused: unknown names",
    "near_miss": "Refused: names that nearly match",
    "blank_cell": "Refused: blank cells",
    "missing_column": "Refused: missing columns",
    "counts": "Declined: counts",
    "comparisons": "Declined: comparisons",
    "removed": "Refused: removed facts",
    "small_talk": "Small talk",
    "changed": "Facts added or changed",
    "unchanged": "The other facts, unseen wordings",
    "questions": "Your questions",
    "held_out": "Held-out facts",
    "held_out_restated": "Of those, taught backwards in other words",
    "held_out_inferred": "Of those, left to inference",
    "held_out_unseen": "Held-out facts, unseen wordings",
    "check": "Facts of --check",
    "ordinary": "Ordinary questions",
}
OVERALL = {"false": "False replies, of all", "false_checked": "False replies, after the check"}
COLUMNS = ["", "queries", "ranked before", "ranked after", "right before", "right"]
COLUMNS += ["declined", "false", "false after the check"]
_SHARES = ("generated_accuracy", "declined", "false", "false_checked")
_NOT_OF_THE_GRAPH = ("check", "ordinary")
_ENOUGH = 0.8
"""A row with a lower share of right replies is marked as weak."""
_MOST_BITS = 0.05
"""A greater rise on general text, in bits a byte, gets a warning."""
_LEAST_KEPT = 0.8
"""A model that keeps a lower share of its score on ordinary questions gets a warning."""
_COMPARED = 16
Records = Mapping[str, list[Record]]
Subsets = Mapping[str, tuple[Sequence[str], Set[Fact]]]
"""By the name of a row: the parts that it draws on, and the facts that it counts."""


def is_measured(folder: Path, about: Mapping[str, Any]) -> bool:
    """Whether the folder holds the figures of these very weights and facts."""
    stored = files.read_json(folder / MARKER) if (folder / MARKER).exists() else {}
    return about.items() <= stored.items() and (folder / "answers.jsonl").exists()


def save(
    folder: Path, about: Mapping[str, Any], before: Records, after: Records, subsets: Subsets
) -> None:
    moments = {"before": before, "after": after}
    rows = (
        {"when": when, **record}
        for when, parts in moments.items()
        for name, records in parts.items()
        if name != general_text.NAME
        for record in records
    )
    figures = {when: _figures(parts, subsets) for when, parts in moments.items()}
    with files.staged_folder(folder, MARKER) as stage:
        files.write_jsonl(stage / "answers.jsonl", rows)
        files.write_json(stage / MARKER, {**about, **figures})


def _figures(records: Records, subsets: Subsets) -> dict[str, Any]:
    parts = dict(records)
    bits = general_text.bits_per_byte(parts.pop(general_text.NAME))
    for name, (wholes, facts) in subsets.items():
        among = (record for whole in wholes for record in parts.get(whole, ()))
        if own := [r for r in among if (r["subject"], r["relation"], r["object"]) in facts]:
            parts[name] = own
    parts["all"] = [
        r
        for name, own in records.items()
        if name in PARTS and name not in _NOT_OF_THE_GRAPH
        for r in own
    ]
    return {**{part: _summary(own) for part, own in parts.items()}, "bits_per_byte": bits}


def _summary(records: Sequence[Record]) -> dict[str, Any]:
    summary: dict[str, Any] = {"queries": len(records)}
    if all("correct" in record for record in records):
        summary |= {"accuracy": mean_correct(records), "interval": interval([records])}
    if replies := [r["generated_correct"] for r in records if "generated_correct" in r]:
        summary |= {"generated": len(replies), "generated_accuracy": fmean(replies)}
        outcomes = [record["outcome"] for record in records if "outcome" in record]
        summary |= {key: outcomes.count(key) / len(outcomes) for key in ("declined", "false")}
    if checked := [record["checked"] for record in records if "checked" in record]:
        summary["false_checked"] = checked.count("false") / len(checked)
        right = [r["checked"] == "right" for r in records if r["outcome"] == "right"]
        summary["right_kept"] = fmean(right) if right else None
    return summary


@dataclass(frozen=True)
class Taught:
    name: str
    about: dict[str, Any]
    """As in `teach.json`."""
    before: list[Record]
    after: list[Record]

    @classmethod
    def load(cls, folder: Path) -> "Taught":
        about = files.read_json(folder / MARKER)
        rows = [row for _, row in files.read_jsonl(folder / "answers.jsonl")]
        before, after = ([r for r in rows if r["when"] == when] for when in ("before", "after"))
        return cls(folder.resolve().name, about, before, after)

    def table(self) -> list[list[str]]:
        rows = []
        for part, title in PARTS.items():
            if not (after := self.about["after"].get(part)):
                continue
            before = self.about["before"].get(part, {})
            is_weak = part not in _NOT_OF_THE_GRAPH and after.get(_SHARES[0], 1) < _ENOUGH
            rows.append(
                [
                    title + (" (weak)" if is_weak else ""),
                    str(after["queries"]),
                    _share(before.get("accuracy"), before.get("queries"), after["queries"]),
                    percent(after.get("accuracy")),
                    _share(before.get(_SHARES[0]), before.get("generated"), after["queries"]),
                    *(percent(after.get(key)) for key in _SHARES),
                ]
            )
        return rows

    @property
    def headline(self) -> str:
        if not (every := self.about["after"].get("all")):
            return ""
        return (
            f"Of {every['queries']:,} replies to the questions below, {percent(every['false'])} "
            "are "
            f"false. After the check against the facts, {percent(every['false_checked'])} are, and "
            f"{percent(every['right_kept'])} of the right ones are kept."
        )

    def scores(self, folder: Path) -> dict[str, Any]:
        """What a run stores of it: the share of right replies in each part, and what they cost."""
        before, after = self.about["before"], self.about["after"]
        row = {key: after["all"][key] for key in OVERALL}
        for part in PARTS.keys() & after.keys():
            row[part] = after[part].get(_SHARES[0], after[part].get("accuracy"))
        row = {key: row[key] for key in OVERALL | PARTS if key in row}
        row |= {key: self.about[key] for key in ("facts", "steps", "tokens")}
        lines = files.read_jsonl(folder / "train.jsonl")
        row["seconds"] = round(sum(line["seconds"] for _, line in lines), 1)
        row["general_rise"] = after["bits_per_byte"] - before["bits_per_byte"]
        return {"row": row, "headline": [key for key in ("taught_unseen", "false") if key in row]}

    @property
    def general_text(self) -> str:
        before, after = (self.about[when]["bits_per_byte"] for when in ("before", "after"))
        return f"{before:.3f} bits a byte before, {after:.3f} after ({after - before:+.3f})"

    @property
    def restated(self) -> str | None:
        if not (figures := self.about["after"].get("held_out_restated")):
            return None
        return (
            f"{figures['queries']} of the held-out facts asked were taught in other words, by a "
            "backward sentence. Getting those right is augmentation, not inference."
        )

    def wrong(self) -> dict[str, list[Record]]:
        """By part, the queries about the graph that the taught model does not get right."""
        own = [record for record in self.after if record["part"] not in _NOT_OF_THE_GRAPH]
        failed = [r for r in own if r.get("correct", 1) < 1 or not r["generated_correct"]]
        found = {title: [r for r in failed if r["part"] == part] for part, title in PARTS.items()}
        return {title: each for title, each in found.items() if each}

    @property
    def forgotten(self) -> list[Record]:
        return [
            after for before, after in self.replies("check") if before["correct"] > after["correct"]
        ]

    @property
    def check(self) -> str | None:
        """What became of the facts of the other graph."""
        if not (pairs := self.replies("check")):
            return None
        change, ends, _ = paired([([after for _, after in pairs], [before for before, _ in pairs])])
        return (
            f"{100 * change:+.1f} points (95% interval {span(ends)}); "
            f"{len(self.forgotten)} facts that were right are now wrong"
        )

    def replies(self, part: str) -> list[tuple[Record, Record]]:
        moments = ([r for r in own if r["part"] == part] for own in (self.before, self.after))
        return list(zip(*moments, strict=True))

    def examples(self, count: int) -> list[Record]:
        """Replies in unseen wordings, evenly spaced, whether they are right or wrong."""
        asked = [record for record in self.after if record["part"] == "taught_unseen"]
        return asked[:: max(1, -(-len(asked) // count))]

    def compared(self) -> list[tuple[Record, Record]]:
        """Some replies about the graph, before and after."""
        parts = ("taught_unseen", "paths_unseen", "lists_unseen")
        after = {record["question"]: record for record in self.after if record["part"] in parts}
        replied = (r for r in self.before if r["part"] in parts and "generated" in r)
        pairs = [(record, after[record["question"]]) for record in replied]
        return pairs[:: max(1, len(pairs) // _COMPARED)]

    def warnings(self) -> list[str]:
        before, after = self.about["before"], self.about["after"]
        found = []
        if known := self.about.get("base_was_taught"):
            found.append(
                f"The base model had already been taught {known} of the held-out facts, so their "
                "accuracy is not inference."
            )
        if met := self.about.get("questions_in_corpus"):
            found.append(
                f"Your questions were not used in training, but {met} of them have the very words "
                "of a question that teaching made by itself."
            )
        if (learned := after["taught"]["accuracy"]) < 0.9:
            found.append(
                f"Only {percent(learned)} of the taught facts were learned; repeat the command "
                f"with --steps {2 * self.about['steps']}, or try a larger model."
            )
        own = [record for record in self.after if record["part"] != "ordinary"]
        stopped = [record["stopped"] for record in own if "stopped" in record]
        if self.about["chat"] and 2 * sum(stopped) < len(stopped):
            found.append(
                "Most replies do not stop. A base model may never have met the token that ends "
                "its chat template's turns; teach it with --no-chat, or use its instruct version."
            )
        if after["bits_per_byte"] - before["bits_per_byte"] > _MOST_BITS:
            found.append("The model's general text has suffered; try a larger model.")
        knew, knows = (each.get("ordinary", {}).get(_SHARES[0], 0) for each in (before, after))
        if knows < _LEAST_KEPT * knew:
            found.append(
                f"The model has forgotten: it gets {percent(knows)} of ordinary questions right, "
                f"where it got {percent(knew)}. Use it only for these facts, or try a larger model."
            )
        return found


def _share(share: float | None, asked: int | None, queries: int) -> str:
    """A count, where only a sample of the queries was asked."""
    if share is None or asked is None or asked == queries:
        return percent(share)
    return f"{round(share * asked)} of {asked}"


def write_page(folder: Path, path: Path) -> None:
    files.write_text(
        path, render("reporting/taught.html.jinja", taught=Taught.load(folder), columns=COLUMNS)
    )
