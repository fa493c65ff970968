"""The purity audit: a world must obey no short law beyond its own constraint."""

from collections.abc import Callable, Mapping

import numpy as np

LONGEST = 8
"""The most actions on the two sides of an equality together."""


def accidental_law(
    actions: Mapping[str, np.ndarray], normal: Callable[[str], str]
) -> tuple[str, str] | None:
    """Two words that agree at every state although the constraint does not make them.

    Each action is one letter, and gives every state's successor. `normal` maps two words to the
    same text exactly when the constraint makes them equal.
    """
    stay = np.arange(len(next(iter(actions.values()))), dtype=np.int32)
    tables = {letter: table.astype(np.int32) for letter, table in actions.items()}
    # Words come shortest first, so each function is kept under its shortest word.
    shortest, forms, level = {stay.tobytes(): ""}, {normal("")}, {"": stay}
    for length in range(1, LONGEST + 1):
        previous, level = level, {}
        for stem, ends in previous.items():
            for letter, table in tables.items():
                if (form := normal(word := stem + letter)) in forms:
                    continue
                forms.add(form)
                function = table[ends]
                twin = shortest.get(key := function.tobytes())
                if twin is not None and len(twin) + length <= LONGEST:
                    return twin, word
                if 2 * length <= LONGEST:
                    shortest.setdefault(key, word)
                if length < LONGEST:
                    level[word] = function
    return None
