"""Text to token ids. Training and probing both come through here, so they cannot disagree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kg.errors import InputError

Ids = tuple[int, ...]


class Example(NamedTuple):
    ids: Ids
    targets: tuple[bool, ...]
    """Which tokens the loss covers. The first never is: nothing predicts it."""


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
    """Gives a text the tokenizer's BOS, if it adds one, exactly once, and never an EOS."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.size = len(tokenizer)
        # Ours alone say this. With no pieces of words to fall back on, they must refuse new ones.
        self._cut_into = tokenizer.init_kwargs.get("cut_into")
        marked = tokenizer("a", return_special_tokens_mask=True)
        if 0 not in marked["special_tokens_mask"]:
            raise InputError(f"{tokenizer.name_or_path}: its tokenizer is missing or empty")
        self._start = tuple(marked["input_ids"][: marked["special_tokens_mask"].index(0)])

    def _tokenize(self, texts: Sequence[str], **options: bool) -> Any:
        encoded = self._tokenizer(
            list(texts), add_special_tokens=False, return_attention_mask=False, **options
        )
        if self._cut_into:
            unknown = self._tokenizer.unk_token_id
            for row, ids in enumerate(encoded["input_ids"]):
                if unknown in ids:
                    raise UnknownWord(row, texts[row])
        return encoded

    def _with_start(self, ids: Sequence[int]) -> Ids:
        ids = tuple(ids)
        return ids if ids[: len(self._start)] == self._start else self._start + ids

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        return [self._with_start(ids) for ids in self._tokenize(texts)["input_ids"]]

    def is_one_token(self, name: str) -> bool:
        before, after = self.encode([" is", f" is {name}"])
        return after[:-1] == before and after[-1] != self._tokenizer.unk_token_id

    def examples(
        self, texts: Sequence[str], answers: Sequence[Sequence[Sequence[int]]] | None = None
    ) -> list[Example]:
        """Loss on every token or, given their spans, on answers and the token that ends each.

        That closing token is what tells "Ann" from "Ann Lee", and a probe scores it too.
        A symbolic name is always one token, and needs none.
        """
        if answers is None:
            return [Example(ids, (False, *[True] * (len(ids) - 1))) for ids in self.encode(texts)]
        encoded = self._tokenize(texts, return_offsets_mapping=True)
        examples = []
        for text, plain, offsets, spans in zip(
            texts, encoded["input_ids"], encoded["offset_mapping"], answers, strict=True
        ):
            # The space before a name is scored with it, and may be a token with empty offsets.
            spaced = [(len(text[:start].rstrip(" ")), end) for start, end in spans]
            inside = {
                at
                for at, (low, high) in enumerate(offsets)
                if any(low < end and max(high, low + 1) > start for start, end in spaced)
            }
            ids = self._with_start(plain)
            shift = len(ids) - len(plain)
            if self._cut_into != "fields":
                inside |= {at + 1 for at in inside}
            covered = [at - shift in inside for at in range(len(ids))]
            examples.append(Example(ids, (False, *covered[1:])))
        return examples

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
