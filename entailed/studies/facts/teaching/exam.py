"""What `teach` asks a model before and after. Nothing here has any effect on training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from entailed.reporting import model_card, taught
from entailed.runs.job import MakeBar
from entailed.studies.facts.teaching import known_facts
from finetune.gauss_newton.schedule import exposures_made
from finetune.models.devices import Processes, placed
from finetune.models.passes import precision
from finetune.models.passes.runner import max_positions
from finetune.models.sources.history import History
from finetune.models.sources.loading import load_frozen
from finetune.models.sources.model_ref import ModelRef
from kg.common import files
from kg.common.versions import versions
from kg.split import Split
from phrasing.content.augmentation import Augmentation
from phrasing.content.updates import Difference, named
from phrasing.content.user_turns import TESTED, dialogue_data
from phrasing.corpora.graph_curriculum import GraphCurriculum
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.tokens.encoder import Encoder
from probes import general_text
from probes.contamination import trained_on
from probes.evaluate import evaluate
from probes.queries import Candidates, with_groups
from probes.query_sets import QuerySet, Record
from probes.replies import teach_queries
from probes.replies.dialogue_queries import in_dialogue
from probes.replies.judge import Judge
from probes.replies.reply_check import ReplyCheck
from probes.replies.user_questions import Questions, user_questions
from probes.settings import ProbeSettings
from probes.summaries.baselines import baselines, guesses

TRIED, _TRIED_TOKENS = 16, 32
"""How many queries of each set an untaught model replies to, and at what length at most."""
Records = dict[str, list[Record]]


@dataclass(frozen=True)
class Exam:
    content: Augmentation
    phrasebook: Phrasebook
    update: Difference | None
    check: Split | None
    questions: Questions

    @cached_property
    def _judge(self) -> Judge:
        return Judge.of(self.content.split, self.phrasebook.templates)

    @cached_property
    def _on_graph(self) -> list[QuerySet]:
        split, update = self.content.split, self.update
        changed = [f for f in split.train if update and not named(split, [f]) <= update.old]
        return teach_queries.about_the_graph(self.content, self.phrasebook, self._judge, changed)

    def query_sets(self, moment: str) -> list[QuerySet]:
        """An untaught model's replies are long and slow to write, so it gets only a sample."""
        book, found = self.phrasebook, list(self._on_graph)
        if moment == "before":
            found = list(map(_sampled, found))
        elif book.in_sentences:
            found += in_dialogue(self.content, book, self._judge, self.update)
        if self.questions:
            found.append(user_questions(self.questions, book.chat, self._judge))
        return [*found, teach_queries.ordinary(book.chat)]

    def take(
        self,
        base: ModelRef,
        out: Path,
        record: dict[str, Any],
        curriculum: GraphCurriculum,
        make_bar: MakeBar,
    ) -> None:
        """Store the records of both models in `out`, unless they are there."""
        result, on_main = ModelRef(str(out), None, base.trust_remote_code), Processes().on_main
        identity = self._identity(result)
        if record["settings"].get("retired"):
            # Today's questions would not be in the words that this model learned.
            identity = {}
        if on_main(lambda: taught.is_measured(out, identity)):
            return
        # Teaching may have given the tokenizer a start token, and both models get that one.
        tokenizer = result.tokenizer()
        before, after = (
            self._records(model, tokenizer, moment, record["precision"], make_bar)
            for model, moment in ((base, "before"), (result, "after"))
        )
        about = self._identity(result) | self._about(base, result, record)
        about["questions_in_corpus"] = self._count_trained(curriculum, out)
        on_main(lambda: taught.save(out, about, before, after, self._subsets()))

    def _records(
        self, source: ModelRef, tokenizer: Any, moment: str, kind: str, make_bar: MakeBar
    ) -> Records:
        progress = make_bar(f"asking {moment}")
        progress(0, 1, "")
        model = placed(load_frozen(source), Processes().device)
        # A small change for the worse must not be lost in rounding, so these are scored in fp32.
        pieces = general_text.pieces_that_fit(Encoder(tokenizer), max_positions(model.config))
        exact = [teach_queries.other_facts(self.check)] if self.check else []
        exactly = evaluate(model, tokenizer, [*exact, general_text.passages(pieces)]).records
        query_sets, settings = (
            self.query_sets(moment),
            ProbeSettings.model_validate({"precision": kind}),
        )
        records = evaluate(
            precision.freeze(model, kind), tokenizer, query_sets, settings, progress
        ).records
        for name in records.keys() & {"held_out", "held_out_unseen"}:
            records[name] = with_groups(records[name], self.content.split)
        if moment == "after":
            self._add_checked(query_sets[:-1], records)
        return records | exactly

    def _add_checked(self, query_sets: Sequence[QuerySet], records: Records) -> None:
        """Give each record the outcome of what `chat` would print."""
        split = self.content.split
        check = ReplyCheck(named(split, split.train), self.phrasebook.templates)
        for name, queries, _ in query_sets:
            for query, record in zip(queries, records[name], strict=True):
                assert query.key
                text, status = check(record["question"], record["generated"])
                outcome = query.key.outcome(text, True)
                is_marked = status == "unrelated" and outcome == "false"
                record["checked"] = "declined" if is_marked else outcome

    def _identity(self, result: ModelRef) -> dict[str, Any]:
        """Stored figures are stale unless they are of these weights, facts and questions."""
        book = self.phrasebook
        questions = book.unseen.templates.table, files.read_toml(teach_queries.ORDINARY), book.chat
        return {
            "split_hash": self.content.split.hash,
            "weights": result.resolve(),
            "questions_hash": files.digest([questions, self.questions, dialogue_data()[TESTED]]),
            **({"check_hash": self.check.hash} if self.check else {}),
        }

    def _about(self, base: ModelRef, result: ModelRef, record: dict[str, Any]) -> dict[str, Any]:
        split, book = self.content.split, self.phrasebook
        held_out = [
            q.fact for s in self._on_graph if s.name == "held_out" for q in s.queries if q.fact
        ]
        guessed = guesses(split, held_out, Candidates(split, typed=False))
        known = trained_on(History.of(base), split, list(split.held_out), book.templates)
        kept = ("model", "revision", "steps", "tokens", "seed", "answers", "learned")
        stored = known_facts.read(result)
        return {
            **{key: record[key] for key in kept if key in record},
            **model_card.origin(base),
            "facts": len(split.train),
            "topic": model_card.topic(split, book.templates),
            "other_graphs": stored.other_graphs if stored else [],
            "chat": book.chat,
            "versions": versions(),
            "baselines": baselines(guessed) if held_out else None,
            "base_was_taught": known.facts or 0,
        }

    def _count_trained(self, curriculum: GraphCurriculum, out: Path) -> int:
        """How many of the user's questions training happened to draw too."""
        if not self.questions or not self.phrasebook.chat:
            return 0
        rows = (curriculum.exposure(*each) for each in exposures_made(out, curriculum))
        trained = {row.messages[-2][1].lower() for own in rows for row in own}
        return sum(text.lower() in trained for text, _ in self.questions)

    def _subsets(self) -> taught.Subsets:
        """The rows of the report that are parts of other rows."""
        split, found = self.content.split, {}
        if restated := teach_queries.restated(self.content):
            found["held_out_restated"] = ["held_out"], restated
            found["held_out_inferred"] = ["held_out"], split.held_out.keys() - restated
        if update := self.update:
            old = {fact for fact in split.train if named(split, [fact]) <= update.old}
            found["unchanged"] = ["taught_unseen"], old
        return found


def _sampled(query_set: QuerySet) -> QuerySet:
    """Held-out facts are all ranked, since their rank before teaching is a baseline."""
    stride = -(-len(query_set.queries) // TRIED)
    queries = list(query_set.queries[::stride])
    if query_set.name == "held_out":
        queries = [
            query._replace(key=None) if at % stride else query
            for at, query in enumerate(query_set.queries)
        ]
    return QuerySet(query_set.name, queries, _TRIED_TOKENS)
