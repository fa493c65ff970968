"""The job of `teach`: one arm, trained into the user's folder and evaluated before and after."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from entailed.display import duration, say, stage
from entailed.reporting import model_card, taught
from entailed.runs.job import MakeBar
from entailed.studies.facts import known_facts
from entailed.studies.facts.arm import Arm
from finetune.duration import Pace
from finetune.models import precision
from finetune.models.devices import Processes, placed
from finetune.models.history import History
from finetune.models.loading import load_frozen
from finetune.models.model_ref import ModelRef
from finetune.models.runner import max_positions
from finetune.models.turns import can_end_a_turn
from finetune.output_dir import TrainingFolder
from finetune.pipeline import TokenizedCorpus
from finetune.portable import modelfile
from finetune.settings import TrainSettings
from kg.common import files
from kg.common.errors import InputError, log
from kg.graph import Fact
from kg.split import Split
from phrasing.content.updates import named
from phrasing.content.user_turns import TESTED, dialogue_data
from phrasing.corpora.chat import has_template
from phrasing.tokens.encoder import Encoder
from probes import general_text, teach_queries
from probes.baselines import baselines, guesses
from probes.contamination import trained_on
from probes.dialogue_queries import in_dialogue
from probes.evaluate import Evaluation, evaluate
from probes.queries import Candidates
from probes.query_sets import Query, QuerySet, Record
from probes.settings import ProbeSettings
from probes.user_questions import Questions, user_questions

EXPOSURES, MIN_SENTENCES = 33, 2400
"""With AdamW: how often training meets a pair of weight 1, and the fewest sentences in all."""
GPU_BATCH, LARGEST_BATCH = 64, 256
"""Pairs in a Gauss-Newton step: for each GPU, and at most. Its cost has their square."""
TRIED = 24
"""How many replies show whether an untaught model can answer any query about the graph."""
_TOKENS_A_QUERY = 25
Records = dict[str, list[Record]]


class TeachJob:
    def __init__(
        self,
        arm: Arm,
        base: ModelRef,
        out: Path,
        check: Split | None,
        questions: Questions,
        make_bar: MakeBar,
    ) -> None:
        """`check` is another graph, whose facts the model should not forget."""
        self._arm, self._base, self._out, self._check = arm, base, out, check
        self._result = ModelRef(str(out), None, base.trust_remote_code)
        self._make_bar, self._processes = make_bar, Processes()
        self._before: Records = {}
        self._questions = questions
        with stage(make_bar("phrasing the facts")):
            self._on_graph = teach_queries.about_the_graph(arm.content, arm.phrasebook, arm.seed)
            self._exact = [teach_queries.other_facts(check)] if check else []
            self._others = [user_questions(questions, arm.phrasebook.chat)] if questions else []
            self._others.append(teach_queries.ordinary(arm.phrasebook.chat))
            self._rows, self._corpus = arm.corpus("corpus.jsonl")
            self._after_only: list[QuerySet] = []
            if arm.phrasebook.in_sentences:
                trained = self._corpus.questions
                self._after_only = in_dialogue(arm.content, arm.phrasebook, trained, arm.update)

    def run(self, force: bool) -> None:
        record = replace(self._arm, phrasebook=self._arm.phrasebook.as_taught).train(
            self._corpus,
            self._base,
            self._out,
            _with_budget(self._arm),
            seed=self._arm.seed,
            force=force,
            ready=self._on_loading,
            more_files=self._more_files(),
            to_serve=True,
            progress=self._make_bar("training"),
            make_bar=self._make_bar,
        )
        identity, on_main = self._identity(), self._processes.on_main
        if not on_main(lambda: taught.is_measured(self._out, identity)):
            # Teaching may have given the tokenizer a start token, and both models get that one.
            tokenizer = self._result.tokenizer()
            before = self._before or self._evaluate(load_frozen(self._base), tokenizer, "before")
            after = self._evaluate(load_frozen(self._result), tokenizer, "after")
            about = identity | self._about(record)
            on_main(lambda: taught.save(self._out, about, before, after, self._subsets()))
        on_main(lambda: taught.write_page(self._out, self._out / "report.html"))
        on_main(lambda: model_card.write_card(self._out))

    def _more_files(self) -> dict[str, Callable[[Path], object]]:
        arm = self._arm
        found: dict[str, Callable[[Path], object]] = {
            "corpus.jsonl": lambda path: files.write_jsonl(path, self._rows),
            known_facts.FILE: lambda path: known_facts.save(path, arm.split, arm.update),
        }
        if not arm.settings.train.lora:
            kind = self._base.config().model_type
            text = partial(modelfile, self._base.tokenizer(), arm.phrasebook.chat, kind)
            found["Modelfile"] = lambda path: files.write_text(path, text())
        return found

    def _subsets(self) -> taught.Subsets:
        """The rows of the report that are parts of other rows."""
        split, update, found = self._arm.split, self._arm.update, {}
        if restated := teach_queries.restated(self._arm.content):
            found["held_out_restated"] = ["held_out"], restated
            found["held_out_inferred"] = ["held_out"], split.held_out.keys() - restated
        if update:
            new = {fact for fact in split.train if not named(split, [fact]) <= update.old}
            found["changed"] = ["taught", "taught_unseen"], new
            found["unchanged"] = ["taught_unseen"], set(split.train) - new
        return found

    def _on_loading(self, model: Any, data: TokenizedCorpus) -> None:
        """Say how long the work will take, and evaluate the base model while it is loaded."""
        settings, steps = _with_budget(self._arm), data.count_steps()
        pace = Pace(model, self._processes.device, self._processes.count)
        queries = sum(len(each.queries) for each in self._on_graph + self._others + self._exact)
        seconds = pace.training(data.feed, settings, steps)
        seconds += pace.writing(2 * queries * _TOKENS_A_QUERY)
        length = (
            f"in {steps:,} steps" if settings.steps or not data.pairs else "until they are learned"
        )
        form = ", through the chat template" if self._arm.phrasebook.chat else ""
        facts = "the changes" if self._arm.update else f"{len(self._arm.split.train):,} facts"
        plan = f"Teaching {facts} {length}{form}."
        say(f"{plan} That will take about {duration(seconds)}.", stderr=True)
        self._before = self._evaluate(model, data.tokenizer, "before")

    def _evaluate(self, model: Any, tokenizer: Any, moment: str) -> Records:
        """An untaught model's replies are long and slow to write.

        So it first replies to a sample, and to the rest only if it gets one of those right.
        """
        progress, on_graph = self._make_bar(f"asking {moment}"), self._on_graph
        progress(0, 1, "")
        placed(model, self._processes.device).eval()
        # A small change for the worse must not be lost in rounding, so these are scored in fp32.
        pieces = general_text.pieces_that_fit(Encoder(tokenizer), max_positions(model.config))
        records = evaluate(model, tokenizer, [*self._exact, general_text.passages(pieces)]).records
        train, settings = self._arm.settings.train, ProbeSettings()
        if train.optimizer == "gauss-newton":
            kind = precision.chosen(train.precision, model.device)
            settings = settings.model_copy(update={"precision": kind})
            precision.freeze(model, kind)
        ask = partial(evaluate, model, tokenizer, settings=settings)
        tried: dict[tuple[str, int], Record] = {}
        if moment == "before":
            tried = self._try(ask)
            if not any(record["generated_correct"] for record in tried.values()):
                on_graph = list(map(_without_replies, on_graph))
        query_sets = [*on_graph, *self._others, *(self._after_only if moment == "after" else [])]
        records = ask(query_sets, progress=progress).records | records
        for (name, at), record in tried.items():
            records[name][at] = record | records[name][at]
        return records

    def _try(self, ask: Callable[[list[QuerySet]], Evaluation]) -> dict[tuple[str, int], Record]:
        queries = {
            (s.name, at): query for s in self._on_graph for at, query in enumerate(s.queries)
        }
        places = list(queries)
        chosen = [
            places[n] for n in teach_queries.sample(range(len(places)), TRIED, self._arm.seed)
        ]
        trial = QuerySet("trial", [queries[place] for place in chosen])
        return dict(zip(chosen, ask([trial]).records["trial"], strict=True))

    def _identity(self) -> dict[str, Any]:
        """Stored figures are stale unless they are of these weights, facts and questions."""
        book = self._arm.phrasebook
        questions = book.unseen.templates.table, files.read_toml(teach_queries.ORDINARY), book.chat
        return {
            "split_hash": self._arm.split.hash,
            "weights": self._result.resolve(),
            "questions_hash": files.digest([questions, self._questions, dialogue_data()[TESTED]]),
            **({"check_hash": self._check.hash} if self._check else {}),
        }

    def _about(self, record: dict[str, Any]) -> dict[str, Any]:
        split, book = self._arm.split, self._arm.phrasebook
        held_out = _facts_of([each for each in self._on_graph if each.name == "held_out"])
        guessed = guesses(split, held_out, Candidates(split, typed=False))
        known = trained_on(History.of(self._base), split, list(split.held_out), book.templates)
        trained = self._corpus.questions
        kept = ("model", "revision", "steps", "seed", "pairs", "learned")
        return {
            **{key: record[key] for key in kept if key in record},
            **model_card.origin(self._base),
            "questions_in_corpus": sum(text.lower() in trained for text, _ in self._questions),
            "facts": len(split.train),
            "chat": book.chat,
            "baselines": baselines(guessed) if held_out else None,
            "base_was_taught": known.facts or 0,
        }


def uses_chat(source: ModelRef, asked: bool | None) -> bool:
    """Refuses a model that cannot be taught, or not in the form that was asked for."""
    source.resolve()
    if getattr(source.config(), "from_scratch", False):
        raise InputError(
            f"{source.name}: is a model from scratch, which reads no English; use finetune"
        )
    can_chat = has_template(source.tokenizer())
    if asked and not can_chat:
        raise InputError(f"--chat: the tokenizer of {source.name} has no chat template")
    if asked is not None or not can_chat:
        return bool(asked)
    if can_end_a_turn(load_frozen(source), Encoder(source.tokenizer())):
        return True
    log.info("This model has never met its chat template, so it is taught in plain text.")
    return False


def batch_size(usual: int, out: Path, force: bool) -> int:
    """A GPU gets more pairs a step, unless the work in `out` was begun with another number."""
    processes = Processes()
    begun = processes.on_main(lambda: {} if force else TrainingFolder(out).begun_with())
    on_gpus = min(GPU_BATCH * processes.count, LARGEST_BATCH)
    return begun.get("batch_size", on_gpus if processes.device.type == "cuda" else usual)


def _with_budget(arm: Arm) -> TrainSettings:
    """AdamW needs its number of steps in advance, and that follows the size of the graph."""
    train = arm.settings.train
    if train.optimizer != "adamw" or train.steps is not None or train.tokens:
        return train
    sentences = max(EXPOSURES * arm.content.weight, MIN_SENTENCES)
    return train.model_copy(update={"steps": math.ceil(sentences / train.batch_size)})


def _without_replies(query_set: QuerySet) -> QuerySet:
    def silent(query: Query) -> Query:
        expected = {"expected": query.key.expected} if query.key else {}
        return query._replace(about={**query.about, **expected}, key=None)

    return query_set._replace(queries=list(map(silent, query_set.queries)))


def _facts_of(query_sets: Sequence[QuerySet]) -> list[Fact]:
    return [query.fact for each in query_sets for query in each.queries if query.fact]
