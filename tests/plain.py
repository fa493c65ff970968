"""Slow, obvious versions of the fast paths. They share no code with them."""

import json
from itertools import product

import torch

from finetune.gauss_newton.targets import SMALL_MARGIN, roles_of


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def walks(facts, start, steps):
    """Every end of a path, found by scanning all facts at each step."""
    ends = {start}
    for relation, backwards in steps:
        pairs = [(o, s) if backwards else (s, o) for s, r, o in facts if r == relation]
        ends = {end for begin, end in pairs if begin in ends}
    return ends


def single_valued(facts, entities, steps):
    return all(len(walks(facts, e, [step])) <= 1 for e, step in product(entities, steps))


def depths(train, constraints, graph, within=True):
    """Proof depths, by firing the two rules of docs/graphs.md everywhere, round by round."""
    entities = {entity for s, _, o in graph for entity in (s, o)}
    known, found, depth = set(train), {}, 0
    while True:
        depth, fresh = depth + 1, set()
        for c in constraints:
            for side, other in [(c.left, c.right), (c.right, c.left)][: 1 + c.equality]:
                if not other or (other[1:] and not single_valued(graph, entities, side + other)):
                    continue
                relation, backwards = other[-1]
                for start in entities:
                    for m, t in product(walks(known, start, other[:-1]), walks(known, start, side)):
                        fresh.add((t, relation, m) if backwards else (m, relation, t))
        fresh = (fresh & set(graph) if within else fresh) - known
        if not fresh:
            return found
        found |= dict.fromkeys(fresh, depth)
        known |= fresh


def token_log_probs(model, ids):
    """Of each token but the first, from one row alone."""
    row = torch.tensor([ids], device=model.device)
    logits = model(input_ids=row, use_cache=False).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, row[0, 1:, None])[:, 0]


def mean_loss(model, examples):
    losses = [-token_log_probs(model, ids)[list(targets[1:])] for ids, targets in examples]
    return torch.cat(losses).mean()


@torch.no_grad()
def score(model, tokenizer, prompt, continuation):
    skipped = len(tokenizer(prompt)["input_ids"]) - 1
    return float(
        token_log_probs(model, tokenizer(prompt + continuation)["input_ids"])[skipped:].sum()
    )


def record(model, tokenizer, split, fact, typed=False):
    """One query with one row per name, in the possessive wording."""
    subject, relation, answer = fact
    prompt = f" {split.entities[subject]}'s {relation} is"
    pool = {o for _, r, o in split.facts if r == relation} if typed else set(split.entities)
    pool -= {o for s, r, o in split.facts if (s, r) == (subject, relation) and o != answer}
    scores = {e: score(model, tokenizer, prompt, f" {split.entities[e]}.") for e in pool}
    better = sum(value > scores[answer] for value in scores.values())
    ties = sum(value == scores[answer] for value in scores.values()) - 1
    return {
        "log_prob": scores[answer],
        "rank": 1 + better + ties / 2,
        "correct": 0 if better else 1 / (1 + ties),
        "candidates": len(pool),
        "predicted": max(scores, key=scores.get),
    }


def mean_kl(base, model, samples):
    """KL(base, model) over the whole vocabulary, at each token that the base wrote."""
    found = []
    for sample in samples:
        row = torch.tensor([sample.ids[:-1]])
        p, q = (m(input_ids=row, use_cache=False).logits[0].log_softmax(-1) for m in (base, model))
        found.append((p.exp().detach() * (p.detach() - q)).sum(-1)[list(sample.targets[1:])])
    return torch.cat(found).mean()


@torch.no_grad()
def greedy(model, ids, count):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    return tuple(ids[-count:])


def gauss_newton_step(model, matrices, metrics, exposures, guards, regularisation):
    """Each matrix's change [O, I], with every target's gradient formed, a sentence at a time."""
    gradients, decreases, inputs = [], [], []

    def forward(ids):
        seen = {}

        def keep(module, given, output):
            output.retain_grad()
            seen[module] = given[0].detach(), output
            return output.clone()

        hooks = [matrix.register_forward_hook(keep) for matrix in matrices]
        logits = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
        for hook in hooks:
            hook.remove()
        return logits, seen

    def gradient(seen, positions):
        both = [(x.flatten(0, -2), y.grad.flatten(0, -2)) for x, y in map(seen.get, matrices)]
        return [(g[positions].T @ x[positions]).double() for x, g in both]

    def inputs_at(seen, position):
        return [seen[matrix][0].flatten(0, -2)[position].double() for matrix in matrices]

    for guard in guards:
        (ids, start, asked, _), tokens, odds = guard.text, guard.tokens, guard.log_odds
        logits, seen = forward(ids)
        now = logits[list(asked)].double().softmax(1)[range(len(tokens)), tokens].logit()
        lost = odds[0] - now[0] + (torch.tensor(odds[1:]).clamp(max=2) - now[1:]).relu().sum()
        lost.backward()
        gradients.append(gradient(seen, list(range(start, len(ids)))))
        inputs += [inputs_at(seen, at) for at in range(start, len(ids))]
        decreases.append(float(lost.detach().clamp(0, 10)))
    for sentences in exposures:
        # A token is known by the text up to it, so that sentences which open alike share it.
        uses = {}
        for number, sentence in enumerate(sentences):
            ids, targets = sentence.example
            logits, seen = forward(ids)
            asked, losses = [at - 1 for at, on in enumerate(targets) if on], []
            for at, others in zip(asked, sentence.also_true, strict=True):
                assert regularisation.margin <= SMALL_MARGIN
                lowered = logits[at].clone()
                lowered[list(others)] = -torch.inf
                lowered[ids[at + 1]] -= regularisation.margin
                losses.append(-lowered.log_softmax(0)[ids[at + 1]])
            sum(losses).backward()
            losses = [float(loss.detach()) for loss in losses]
            for at, role in roles_of(sentence, losses, regularisation).items():
                if ids[: at + 1] not in uses:
                    inputs.append(inputs_at(seen, at))
                uses.setdefault(ids[: at + 1], []).append((number, role, gradient(seen, [at])))
        parts, wanted = {}, {}
        for own in uses.values():
            kind = max(role.kind for _, role, _ in own)
            leading = [(number, role) for number, role, _ in own if role.kind == kind]
            target = leading[0][0], kind, leading[0][1].place
            parts.setdefault(target, []).extend(each for _, _, each in own)
            wanted.setdefault(target, {}).update({n: role.decrease for n, role in leading})
        for target, own in parts.items():
            gradients.append([sum(each) for each in zip(*own, strict=True)])
            decreases.append(min(sum(wanted[target].values()), 10 * len(wanted[target]) ** 0.5))
    inverses = [
        (metric.inputs.double().inverse() + 2.0 * x.T @ x / len(x)).inverse()
        for metric, x in zip(metrics, map(torch.stack, zip(*inputs, strict=True)), strict=True)
    ]
    directions = [
        [m.outputs.double() @ g @ a for g, m, a in zip(each, metrics, inverses, strict=True)]
        for each in gradients
    ]
    flat, turned = (
        torch.stack([torch.cat([part.flatten() for part in each]) for each in of_targets])
        for of_targets in (gradients, directions)
    )
    kernel, decreases = flat @ turned.T, torch.tensor(decreases).double()
    ridge = 0.15 * (kernel.diag() + kernel.diag() @ decreases / decreases.sum())
    amounts = torch.linalg.solve(kernel + ridge.diag(), decreases)
    return [
        -sum(amount * each[at] for amount, each in zip(amounts, directions, strict=True)).float()
        for at in range(len(matrices))
    ]
