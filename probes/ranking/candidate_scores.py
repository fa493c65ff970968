"""The unfiltered score of every name, for questions whose answers are not known or not used."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from finetune.models.devices import Processes
from finetune.models.passes.selfcheck import checked_runner
from finetune.models.sources.live import LiveModel
from kg.common.errors import InputError
from kg.graph import Fact
from kg.index import Step, Steps
from kg.split import Split
from phrasing.content.remedies import made_up_nouns
from phrasing.english.slots import Pattern, Reply
from phrasing.sentences.phrasebook import Phrasebook
from phrasing.sentences.prompt_templates import reply_opening
from phrasing.sentences.templates import BACK
from probes.contamination import count_rows
from probes.evaluate import CHUNK
from probes.query_sets import Ranking
from probes.ranking import search
from probes.ranking.prober import Prober, Question
from probes.replies.generation import Replier
from probes.settings import ProbeSettings

_REPLY_TOKENS = 128


def candidate_scores(
    model: Any, prober: Prober, subjects: Sequence[str], relation: str, floor: float = -math.inf
) -> list[dict[str, float]]:
    """For each subject, the log-probability of each entity that reaches `floor`."""
    questions = [Question(subject, relation, [], relation) for subject in subjects]
    searches = [replace(prober.prepare(question), floor=floor) for question in questions]
    runner = checked_runner(model, "cached-trie", prober.longest)
    pool = prober.candidates.pools[relation]

    def scores(start: int) -> list[dict[str, float]]:
        chunk = searches[start : start + CHUNK]
        search.run(runner, chunk)
        return [{pool[n]: score for n, score in sorted(each.rivals.items())} for each in chunk]

    chunks = Processes().share(range(0, len(searches), CHUNK), scores)
    return [found for chunk in chunks for found in chunk]


def path_scores(
    model: LiveModel, split: Split, phrasebook: Phrasebook, typed: bool, subject: str, steps: Steps
) -> dict[str, float]:
    """The log-probability of every candidate as the end of a path."""
    model.check_form(phrasebook.chat)
    templates, last = phrasebook.wordings(split)[0], steps[-1]
    if steps != (Step(last.relation),):
        pattern = _path_pattern(model, split, phrasebook, steps)
        if phrasebook.in_sentences and steps[1:]:
            pattern = _after_its_hops(model, phrasebook, pattern, split.entities[subject], last)
        templates = templates.asking({last.relation: pattern})
    if last.backwards:
        # The candidates of `typed` are then the relation's subjects.
        split = Split(split.entities, tuple(Fact(o, r, s) for s, r, o in split.facts), {}, ())
    ranking = Ranking(split, templates, ProbeSettings(typed=typed, chat=phrasebook.chat))
    prober = Prober(ranking, model.tokenizer)
    return candidate_scores(model.weights, prober, [subject], last.relation)[0]


def _path_pattern(model: LiveModel, split: Split, phrasebook: Phrasebook, steps: Steps) -> Pattern:
    """Say the path in made-up words if the model was trained on those, and else in plain ones."""
    trained = sorted({fact.relation for fact in split.train})
    made_up = phrasebook.templates.with_nouns(made_up_nouns(trained, phrasebook.templates))
    back = (Fact(o, BACK + r, s) for s, r, o in split.train[:1000])
    if any(step.backwards for step in steps) and count_rows(model.history, back, split, made_up):
        return made_up.pattern("compositional", tuple(map(str, steps))).ending()
    return phrasebook.path_sentence(steps)


def _after_its_hops(
    model: LiveModel, phrasebook: Phrasebook, asked: Pattern, subject: str, last: Step
) -> Pattern:
    """The question, and the model's own reply as far as its last answer, which is to be ranked."""
    question = asked.lead.fill([subject]).text.strip()
    reply = Replier(model).reply(question, _REPLY_TOKENS)
    before_answer = reply_opening(phrasebook.templates, str(last)).texts[-1]
    hops, found, _ = reply.rpartition(before_answer + " ")
    if not found:
        raise InputError(f"the model does not follow this path; it replies {reply!r}")
    opening = Pattern([hops + before_answer], [], asked.definite)
    return Reply(Pattern([question], [], asked.definite), opening, asked.texts[-1])
