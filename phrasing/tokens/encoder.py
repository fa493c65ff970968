"""Text to token ids. Training and probing both come through here, so they cannot disagree."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from kg.common.errors import InputError

Ids = tuple[int, ...]


class Example(NamedTuple):
    ids: Ids
    targets: tuple[bool, ...]
    """Which tokens the loss covers. The first never is: nothing predicts it."""

    @property
    def answer(self) -> Ids:
        return tuple(token for token, on in zip(self.ids, self.targets, strict=True) if on)


def _on_every_token(ids: Ids) -> Example:
    return Example(ids, (False, *[True] * (len(ids) - 1)))


class UnknownWord(InputError):
    def __init__(self, row: int, text: str) -> None:
        super().__init__(
            f"{text!r} has a word that this from-scratch model lacks; "
            "it reads only the split and the templates that it was made for"
        )
        self.row = row

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


class Encoder:
    """Gives a text the tokenizer's BOS, if it adds one, exactly once, and no EOS unless asked."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.size = len(tokenizer)
        # Ours alone say this. With no pieces of words to fall back on, they must refuse new ones.
        self._cut_into = tokenizer.init_kwargs.get("cut_into")
        marked = tokenizer("a", return_special_tokens_mask=True)
        if 0 not in marked["special_tokens_mask"]:
            raise InputError(f"{tokenizer.name_or_path}: its tokenizer is missing or empty")
        self._start = tuple(marked["input_ids"][: marked["special_tokens_mask"].index(0)])
        added = tokenizer.added_tokens_decoder.items()
        self.special_ids = {number for number, token in added if token.special}
        specials = sorted((t.content for _, t in added if t.special), key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, specials)) or '(?!)'})")
        firsts = sorted({token[0] for token in specials})
        self._marks = {first: chr(0xD800 + at) for at, first in enumerate(firsts)}
        self._unmarked = {ord(mark): first for first, mark in self._marks.items()}

    def shield(self, text: str, meant: str = "") -> str:
        """The text, marked so that no part of it becomes a special token, unless `meant` has it.

        The mark is a lone surrogate in place of the token's first character. No valid text holds
        one, and it moves no offset.
        """

        def marked(found: re.Match[str]) -> str:
            token = found[0]
            return token if token in meant else self._marks[token[0]] + token[1:]

        return self._special.sub(marked, text)

    def unshield(self, text: str) -> str:
        return text if text.isascii() else text.translate(self._unmarked)

    def _tokenize_shielded(self, text: str) -> dict[str, list[Any]]:
        ids, offsets, at = [], [], 0
        for number, piece in enumerate(self._special.split(text)):
            found = self.tokenizer(
                self.unshield(piece),
                add_special_tokens=False,
                split_special_tokens=number % 2 == 0,
                return_offsets_mapping=True,
            )
            ids += found["input_ids"]
            offsets += [(at + low, at + high) for low, high in found["offset_mapping"]]
            at += len(piece)
        return {"input_ids": ids, "offset_mapping": offsets}

    def _tokenize(self, texts: Sequence[str], **options: bool) -> Any:
        plain = list(map(self.unshield, texts))
        encoded = self.tokenizer(
            plain, add_special_tokens=False, return_attention_mask=False, **options
        )
        for row, text in enumerate(texts):
            if text != plain[row]:
                for key, value in self._tokenize_shielded(text).items():
                    if key in encoded:
                        encoded[key][row] = value
        if self._cut_into:
            unknown = self.tokenizer.unk_token_id
            for row, ids in enumerate(encoded["input_ids"]):
                if unknown in ids:
                    raise UnknownWord(row, plain[row])
        return encoded

    def _with_start(self, ids: Sequence[int]) -> Ids:
        ids = tuple(ids)
        return ids if ids[: len(self._start)] == self._start else self._start + ids

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        return [self._with_start(ids) for ids in self._tokenize(texts)["input_ids"]]

    def is_one_token(self, name: str) -> bool:
        before, after = self.encode([" is", f" is {name}"])
        return after[:-1] == before and after[-1] != self.tokenizer.unk_token_id

    def examples(
        self, texts: Sequence[str], answers: Sequence[Sequence[Sequence[int]] | None] = ()
    ) -> list[Example]:
        """Loss on every token or, where a text has spans, on answers and the token that ends each.

        That closing token is what tells "Ann" from "Ann Lee", and a probe scores it too.
        A symbolic name is always one token, and needs none.
        """
        if all(spans is None for spans in answers):
            return list(map(_on_every_token, self.encode(texts)))
        encoded = self._tokenize(texts, return_offsets_mapping=True)
        examples = []
        for text, plain, offsets, spans in zip(
            texts, encoded["input_ids"], encoded["offset_mapping"], answers, strict=True
        ):
            ids = self._with_start(plain)
            if spans is None:
                examples.append(_on_every_token(ids))
                continue
            # The space before a name is scored with it, and may be a token with empty offsets.
            spaced = [(len(text[:start].rstrip(" ")), end) for start, end in spans]
            inside = {
                at
                for at, (low, high) in enumerate(offsets)
                if any(low < end and max(high, low + 1) > start for start, end in spaced)
            }
            shift = len(ids) - len(plain)
            if self._cut_into != "fields":
                inside |= {at + 1 for at in inside}
            covered = [at - shift in inside for at in range(len(ids))]
            examples.append(Example(ids, (False, *covered[1:])))
        return examples

    def ended(self, example: Example) -> Example:
        """With the end token as a last target, if the tokenizer has one."""
        # A model from scratch has none, but never meets its token for unknown words.
        end = self.tokenizer.unk_token_id if self._cut_into else self.tokenizer.eos_token_id
        if end is None:
            return example
        return Example((*example.ids, end), (*example.targets, True))

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def sentences(self, texts: Sequence[str], add_start: bool = True) -> tuple[Ids, list[Ids]]:
        """The start of a text, added where the tokenizer has none, and each text's own ids."""
        marks = (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id) if add_start else ()
        start = self._start or tuple(mark for mark in marks if mark is not None)[:1]
        if add_start and not start:
            raise InputError(
                f"{self.tokenizer.name_or_path}: its tokenizer has no start token, so a text's "
                "first word cannot be scored"
            )
        return start, list(map(tuple, self._tokenize(texts)["input_ids"]))

    def continuations(self, prompt: str, texts: Sequence[str]) -> tuple[Ids, list[Ids]]:
        """The prompt's ids, and the ids that follow them when each text follows the prompt."""
        head, *wholes = self.encode([prompt, *(prompt + text for text in texts)])
        for text, whole in zip(texts, wholes, strict=True):
            if not head or whole[: len(head)] != head or len(whole) == len(head):
                raise InputError(
                    f"a token spans the end of the prompt {prompt!r} and the answer {text!r}, so "
                    "the answer cannot be scored alone; put a space before {{ object }}"
                )
        return head, [whole[len(head) :] for whole in wholes]
