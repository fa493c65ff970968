"""How many replies are false before and after `chat`'s check, and how many right ones it keeps.

The questions are a table as `teach --questions` takes it. A `.tsv` has no header, and gives each
question's kind, its text and a pattern that a right reply matches: REFUSE if the sheet has no
answer, and MANUAL if it is not scored. Every reply that is not right is printed.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import entailed
from entailed.studies.facts.teaching import known_facts
from finetune.models.sources.model_ref import ModelRef
from phrasing.sentences.phrasebook import stored_templates
from probes.replies.judge import AnswerKey, Judge, Outcome
from probes.replies.user_questions import key_for, read_questions


class Pattern(NamedTuple):
    expected: str
    judge: Judge

    def outcome(self, reply: str, stopped: bool) -> Outcome:
        reading = self.judge.reader.read(reply)
        if not all(map(self.judge.is_true, reading.claims)):
            return "false"
        if self.expected == "REFUSE":
            return "right" if reading.refuses else "false"
        if reading.refuses:
            return "declined"
        if self.expected in ("^Yes", "^No") and reading.claims:
            is_right = reading.verdict == self.expected[1:].lower()
            return "right" if is_right else "false" if reading.verdict else "declined"
        return "right" if re.search(self.expected, reply) else "false"


def keys_of(path: Path, judge: Judge) -> Iterator[tuple[str, AnswerKey]]:
    if path.suffix == ".tsv":
        rows = (line.split("\t") for line in path.read_text("utf-8").splitlines())
        yield from ((text, Pattern(right, judge)) for _, text, right in rows if right != "MANUAL")
    else:
        yield from ((text, key_for(text, right, judge)) for text, right in read_questions(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder that `teach` wrote")
    parser.add_argument("questions", type=Path)
    options = parser.parse_args()
    source = ModelRef(options.model)
    known = known_facts.read(source)
    assert known
    judge = Judge(known.facts, stored_templates(source.training_record()["templates"], source.name))
    keys = dict(keys_of(options.questions, judge))
    outcomes: list[tuple[Outcome, Outcome]] = []
    for question, reply in zip(keys, entailed.chat(options.model, keys, raw=True), strict=True):
        shown = entailed.check_reply(options.model, question, reply).text
        raw, checked = (keys[question].outcome(text, True) for text in (reply, shown))
        outcomes.append((raw, checked))
        if (raw, checked) != ("right", "right"):
            print(f"{question}\n  raw, {raw}: {reply!r}\n  checked, {checked}: {shown!r}")
    for name, own in zip(("raw", "checked"), zip(*outcomes, strict=True), strict=True):
        print(f"{name}, of {len(own)}: {dict(Counter(own))}")
    kept = [checked == "right" for raw, checked in outcomes if raw == "right"]
    print(f"right replies kept: {sum(kept)} of {len(kept)}")


if __name__ == "__main__":
    main()
