"""The constraint language, and the rules that a constraint means."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kg.common.errors import InputError
from kg.graph import check_relations
from kg.index import Index, Step, Steps, reverse

_TOKEN = re.compile(r'\s*(->|[=/^]|"(?:[^"]|"")+"|(?:(?!->)[^=/^"])+|")')


class Rule(NamedTuple):
    """Wherever the path `body` joins two entities, so does `relation`."""

    body: Steps
    relation: str
    constraint: str
    single_valued: Steps = ()
    """The steps that must not branch for the rule to be sound."""


class Constraint(NamedTuple):
    text: str
    left: Steps
    right: Steps
    equality: bool

    @property
    def relations(self) -> list[str]:
        return sorted({step.relation for step in self.left + self.right})

    def rules(self) -> Iterator[Rule]:
        """Every rule that the constraint can mean, whether or not a given graph allows it."""
        sides = (self.left, self.right)
        for known, other in (sides, sides[::-1]) if self.equality else (sides,):
            if not other:
                continue
            # Going back along all but the last step of one side and then down the other side
            # joins the two ends of that last step. A one-step side has nothing to go back along.
            body, last = reverse(other[:-1]) + known, other[-1]
            needs = known + other if len(other) > 1 else ()
            yield Rule(reverse(body) if last.backwards else body, last.relation, self.text, needs)


def parse(text: str) -> Constraint:
    def bad(cause: str) -> InputError:
        return InputError(f"constraint {text!r}: {cause}")

    text = text.strip()
    tokens = _tokens(text)
    signs = [at for at, token in enumerate(tokens) if token in ("=", "->")]
    if len(signs) != 1:
        raise bad("needs exactly one `=` or `->`, as in `parent/parent -> grandparent`")
    at, where = signs[0], f"constraint {text!r}"
    left, right = _path(tokens[:at], where), _path(tokens[at + 1 :], where)
    constraint = Constraint(text, left, right, tokens[at] == "=")
    if not constraint.equality and len(constraint.right) != 1:
        raise bad("the right of `->` must be one step; use `=` to equate two paths")
    if constraint.left == constraint.right:
        raise bad("its two sides are the same, so nothing follows from it")
    return constraint


def parse_path(text: str, relations: Collection[str]) -> Steps:
    """A relation's own name, whatever signs it holds, or a path such as `manager/^manager`."""
    if text in relations:
        return (Step(text),)
    steps = _path(_tokens(text.strip()), f"path {text!r}")
    check_relations([step.relation for step in steps] or [text], relations)
    return steps


def _tokens(text: str) -> list[str]:
    return [token.strip() for token in _TOKEN.findall(text)]


def _path(tokens: list[str], where: str) -> Steps:
    groups: list[list[str]] = [[]]
    for token in tokens:
        if token == "/":
            groups.append([])
        else:
            groups[-1].append(token)
    steps = []
    for group in groups:
        if not group or group[-1] in ("^", '"') or group[:-1] not in ([], ["^"]):
            raise InputError(
                f"{where}: each step must be a relation, ^relation or 1, with / between steps"
            )
        if group[-1] != "1":
            steps.append(Step(_unquoted(group[-1]), len(group) == 2))
    return tuple(steps)


def _unquoted(token: str) -> str:
    return token[1:-1].replace('""', '"') if token.startswith('"') else token


def spell(left: Steps, right: Steps, equality: bool) -> Constraint:
    """The constraint on these paths, with a text that `parse` reads back."""

    def word(step: Step) -> str:
        name = step.relation
        if name == "1" or re.search(r'->|[=/^"]', name):
            name = '"' + name.replace('"', '""') + '"'
        return str(Step(name, step.backwards))

    sides = ("/".join(map(word, side)) or "1" for side in (left, right))
    return Constraint((" = " if equality else " -> ").join(sides), left, right, equality)


def compile_rules(
    constraints: Iterable[Constraint], index: Index, names: Mapping[str, str]
) -> list[Rule]:
    """The rules that are sound on this graph. A constraint left with none is refused."""
    rules = []
    for constraint in constraints:
        sound, cause = [], ""
        for rule in constraint.rules():
            for step in rule.single_valued:
                if (entity := index.branching(step)) is not None:
                    label = entity if names[entity] == entity else f"{names[entity]} ({entity})"
                    cause = f"{step} branches at {label}, with {len(index.ends(entity, step))} ends"
                    break
            else:
                sound.append(rule)
        if not sound:
            raise InputError(
                f"constraint {constraint.text!r} needs single-valued steps, but {cause}; state "
                "it with one step on a side (`child = ^parent`), or import with --one-to-one"
            )
        rules += sound
    return rules


def meant_to_branch(rules: Sequence[Rule]) -> set[str]:
    """The relations that a rule extends, as a transitive one does, and those that follow from them.

    A rule that starts from a subject's own object can only ever add a second.
    """
    plain = [rule for rule in rules if not rule.single_valued]
    found = {r.relation for r in plain if len(r.body) > 1 and r.body[0] == Step(r.relation)}
    while more := {r.relation for r in plain if found & {s.relation for s in r.body}} - found:
        found |= more
    return found
