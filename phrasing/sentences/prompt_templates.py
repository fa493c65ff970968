"""Prompt templates: the many ways to ask along a path, each stopping where the answer begins."""

from collections.abc import Sequence
from itertools import product

from kg.common import files
from kg.common.errors import InputError
from kg.split import Split
from phrasing.english.grammar import upfirst
from phrasing.english.slots import Pattern, Reply, Slot
from phrasing.sentences.descriptions import described
from phrasing.sentences.template_files import natural
from phrasing.sentences.templates import BACK, QUESTION, Templates
from phrasing.wordings import WORDINGS

STATEMENT_LAYOUTS = (" {}", "{}")
QUESTION_LAYOUTS = ("Question: {}\nAnswer:", "{}", "Q: {}\nA:", " {}")
"""How a model with no chat template meets a wording. It is asked in the first of each."""


def question_layouts(templates: Templates) -> Sequence[str]:
    """Another language gets none that has an English word."""
    return ("{}", " {}") if not templates.is_english else QUESTION_LAYOUTS


def with_bank(templates: Templates, split: Split) -> Templates:
    """The templates with the grammar and the whole bank, and all that those must know."""
    if templates.is_symbolic:
        raise InputError("the bank of wordings is English, so it cannot go with symbolic templates")
    bank = files.read_toml(WORDINGS / "bank.toml")
    fact, usual = bank.pop("fact"), (Templates().table, natural({}))
    own = {k: v for k, v in templates.table.items() if all(v != table.get(k) for table in usual)}
    table = natural({"fact": fact, **own, "bank": bank | own.get("bank", {})})
    whole = described(templates.changed(**table), split)
    whole.check_distinct({fact.relation for fact in split.train}, by_noun=True)
    return whole


def prompts(templates: Templates, kind: str, path: Sequence[str]) -> list[Pattern]:
    """The wordings of one kind for a path. Of a path that goes backwards, for one step only.

    `kind` is a list of the bank, or with "ask." before it one of those that are only probed in.
    """
    *before, last = path
    table, _, kind = kind.rpartition(".")
    if last.startswith(BACK) and last not in templates.relations:
        kind, last = f"backward-{kind}", last.removeprefix(BACK)
    keys = _keys(templates, table or "bank", kind, last)
    keys += [] if table else templates.keys(f"relations.{last}.{kind}")
    found = [templates.prompt(key, last) for key in keys]
    for relation in reversed(before):
        phrases = [
            templates.prompt(k, relation) for k in _keys(templates, "bank", "phrases", relation)
        ]
        found = [
            _nested(outer, inner)
            for outer, inner in product(found, phrases)
            # "The manager of Ann's department" could be read in two ways.
            if not inner.texts[0] or not outer.texts[1].startswith("'")
        ]
    return found


def all_sentences(templates: Templates, step: str, end: str) -> list[Pattern]:
    """Every way that the bank says one step with one answer, leading spaces aside."""
    return [
        with_answer(prompt, layout, end)
        for kind, layouts in (("statements", ["{}"]), ("questions", QUESTION_LAYOUTS[:3]))
        for prompt in prompts(templates, kind, [step])
        for layout in layouts
    ]


def all_prompts(templates: Templates, relation: str) -> list[Pattern]:
    """Every way that the bank asks forwards along a relation, for one answer or for all."""
    if relation not in templates.relations:
        return []
    kinds = (f"{size}{form}" for size in ("", "list-") for form in ("statements", "questions"))
    return [prompt for kind in kinds for prompt in prompts(templates, kind, [relation])]


def _keys(templates: Templates, table: str, kind: str, relation: str) -> list[str]:
    for_verbs = templates.keys(f"{table}.verb-{kind}") if templates.is_verb(relation) else []
    return for_verbs or templates.keys(f"{table}.{kind}")


def _nested(outer: Pattern, inner: Pattern) -> Pattern:
    starts_sentence = not outer.texts[0] or outer.texts[0].endswith(". ")
    before = upfirst(inner.texts[0]) if starts_sentence else inner.texts[0]
    texts = [outer.texts[0] + before, inner.texts[1] + outer.texts[1]]
    return Pattern(texts, outer.slots, outer.definite)


def with_answer(prompt: Pattern, layout: str, end: str) -> Pattern:
    """The prompt in a layout, then its answer and the closing mark."""
    before, after = layout.split("{}")
    texts = [before + prompt.texts[0], prompt.texts[1] + after + " ", end]
    return Pattern(texts, [Slot(0, False), Slot(1, True)], prompt.definite)


def plain_question(templates: Templates, relation: str) -> Pattern:
    """The grammar's own question, and then its answer."""
    return with_answer(templates.prompt(QUESTION, relation), "{}", templates.end)


def ways_to_ask(templates: Templates, kind: str, path: Sequence[str], chat: bool) -> list[Pattern]:
    """The sentences of one kind, as a probe puts them."""
    layouts = question_layouts(templates) if kind.endswith("questions") else STATEMENT_LAYOUTS
    layout, end = "{}" if chat else layouts[0], templates.end
    questions = prompts(templates, kind, path)
    if not (chat and templates.has_replies and len(path) == 1):
        return [with_answer(question, layout, end) for question in questions]
    opening = reply_opening(templates, path[0])
    return [Reply(question, opening, end) for question in questions]


def reply_opening(templates: Templates, step: str, is_list: bool = False) -> Pattern:
    """How a chat model that replies in whole sentences leads up to one step's answer."""
    kind = f"{'backward-' if step.startswith(BACK) else ''}{'list-' if is_list else ''}statements"
    relation = step.removeprefix(BACK)
    prefix = "verb-" if templates.is_verb(relation) else ""
    return templates.prompt(f"replies.{prefix}{kind}[0]", relation)


def without_layout(prompt: str) -> str:
    for before, after in (layout.split("{}") for layout in QUESTION_LAYOUTS):
        prompt = prompt.strip().removeprefix(before).removesuffix(after)
    return prompt.strip()


def joined_names(names: Sequence[str], templates: Templates) -> str:
    if len(names) == 1:
        return names[0]
    *first, last = (f"the {name}" if name in templates.definite else name for name in sorted(names))
    return f"{', '.join(first)} and {last}"
