"""Paths through the training facts, weighted as a random walk would meet them."""

import random
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate

from kg.common.errors import InputError, log
from kg.graph import Fact, in_order, mentioned

Path = tuple[str, ...]
"""Entity, relation, entity, ..."""
MAX_PATHS = 1_000_000
MAX_LENGTH = 32
MAX_HOPS = 10_000_000


def weighted_paths(
    facts: Collection[Fact],
    length: int,
    *,
    max_paths: int = MAX_PATHS,
    max_length: int = MAX_LENGTH,
    max_hops: int = MAX_HOPS,
    avoid: Collection[tuple[str, str]] = (),
    round_trips: bool = False,
    zero_hop: bool = False,
    seed: int = 0,
) -> Iterator[tuple[Path, float]]:
    """Paths of 1 to `length` steps, with weights that sum to 1.

    The walk picks a length, a start and then each outgoing fact uniformly; walks that meet a
    dead end do not count. A length with over `max_paths` paths gets that many draws of the walk.
    No stretch of two or more steps leads from the first to the second of a pair in `avoid`.
    With `round_trips`, such a path must end where it began. `zero_hop` adds the length 0.
    """
    if length > max_length:
        raise InputError(f"--length {length} is over the limit of {max_length}; raise --max-length")
    walker, sampled = _Walker(facts), set()

    def paths(steps: int) -> Iterator[tuple[Path, float]]:
        found = walker.every(steps)
        if steps in sampled:
            found = walker.sample(steps, max_paths, random.Random(f"paths {seed} {steps}"))
        if round_trips and steps > 1:
            found = (each for each in found if each[0][0] == each[0][-1])
        return (each for each in found if not _spans(each[0], avoid)) if avoid else found

    sizes, work = dict[int, float](), 0
    for steps in range(1, length + 1):
        count, sizes[steps] = walker.extend()
        if steps > 1 and count > max_paths:
            sampled.add(steps)
            count = sizes[steps] = max_paths
        if steps > 1 and (work := work + steps * count) > max_hops:
            raise InputError(
                f"the paths of up to {steps} steps hold over {max_hops:,} steps in all; lower "
                "--length or --max-paths, or raise --max-hops"
            )
        if not count:
            break
    totals = {0: float(len(mentioned(facts)))} if zero_hop else {}
    for steps, total in sizes.items():
        if steps in sampled:
            log.info(f"Sampling {max_paths:,} walks among the paths of {steps} steps.")
        if avoid or round_trips:
            total = sum(weight for _, weight in paths(steps))
        if total:
            totals[steps] = total
            continue
        kind = "round trip" if round_trips else "path"
        log.warning(f"The training facts hold no {kind} of {steps} steps.")
        if not round_trips:
            break
    for steps, total in totals.items():
        total *= len(totals)
        for path, weight in paths(steps):
            yield path, weight / total


def _spans(path: Path, pairs: Collection[tuple[str, str]]) -> bool:
    stops = path[::2]
    return any((start, end) in pairs for at, start in enumerate(stops) for end in stops[at + 2 :])


class _Walker:
    def __init__(self, facts: Collection[Fact]) -> None:
        exits = defaultdict(list)
        for subject, relation, target in in_order(facts):
            exits[subject].append((relation, target))
        self._exits = dict(exits)
        everyone = sorted(mentioned(facts))
        self._counts = dict.fromkeys(everyone, 1)
        # _survival[k][entity]: the chance that a walk from there lasts k steps.
        self._survival = [dict.fromkeys(everyone, 1.0)]

    def extend(self) -> tuple[int, float]:
        """Prepare for paths one step longer. Returns how many there are, and their weight."""
        lasts, counts = self._survival[-1], self._counts
        self._survival.append({})
        self._counts = {}
        for entity, exits in self._exits.items():
            count, chance = 0, 0.0
            for _, end in exits:
                if end in counts:
                    count, chance = count + counts[end], chance + lasts[end]
            if count:
                self._counts[entity], self._survival[-1][entity] = count, chance / len(exits)
        return sum(self._counts.values()), sum(self._survival[-1].values())

    def every(self, steps: int) -> Iterator[tuple[Path, float]]:
        """In order, depth first, with no recursion: a path can be thousands of steps long."""
        waiting: list[tuple[int, Path, float]] = [
            (0, (entity,), 1.0) for entity in reversed(self._survival[steps])
        ]
        trail: list[str] = []
        while waiting:
            done, last, weight = waiting.pop()
            trail[max(0, 2 * done - 1) :] = last
            if done == steps:
                yield tuple(trail), weight
                continue
            exits, alive = self._exits[last[-1]], self._survival[steps - done - 1]
            weight /= len(exits)
            if done + 1 == steps:
                path = tuple(trail)
                yield from ((path + step, weight) for step in exits)
            else:
                waiting += [
                    (done + 1, step, weight) for step in reversed(exits) if step[1] in alive
                ]

    def sample(self, steps: int, draws: int, rng: random.Random) -> Iterator[tuple[Path, float]]:
        starts = self._survival[steps]
        drawn = rng.choices(list(starts), list(starts.values()), k=draws)
        paths: list[Path] = [(entity,) for entity in drawn]
        for left in reversed(range(steps)):
            odds = {
                entity: list(accumulate(self._survival[left].get(end, 0) for _, end in exits))
                for entity, exits in self._exits.items()
            }
            for at, path in enumerate(paths):
                # As `rng.choices` draws, at a third of the cost.
                sums = odds[path[-1]]
                chosen = bisect(sums, rng.random() * sums[-1], 0, len(sums) - 1)
                paths[at] = path + self._exits[path[-1]][chosen]
        counts = Counter(paths)
        return ((path, float(counts[path])) for path in sorted(counts, key="\0".join))
