import pytest
from hypothesis import given
from hypothesis import strategies as st

from entailed import InputError
from phrasing.sentences.templates import Templates
from phrasing.tokens.encoder import Encoder
from phrasing.tokens.packing import Grid, lay_out, passes
from phrasing.tokens.trie import NameTrie
from tests import tiny


def test_no_token_may_span_the_prompt_and_the_answer():
    encoder = Encoder(tiny.tokenizer())
    with pytest.raises(InputError, match="a token spans"):
        encoder.continuations(" Ans", ["wer"])
    prompt, before, after = Templates().question("Dana", "parent")
    head, (tail,) = encoder.continuations(prompt, [f"{before}Vera{after}"])
    sentence = Templates().sentence("next-state", ["Dana", "Vera"], ["parent"]).text
    assert head + tail == encoder.examples([sentence])[0].ids and len(tail) == 2


@pytest.mark.parametrize("wrap", ["<bos> $A", "<bos> $A <eos>"])
@pytest.mark.parametrize("text", [" Ann is", "<bos> Ann is"])
def test_a_text_gets_exactly_one_bos(wrap, text):
    encoder, bare = Encoder(tiny.tokenizer(wrap)), Encoder(tiny.tokenizer()).encode([" Ann is"])[0]
    assert encoder.examples([text])[0].ids == encoder.continuations(text, [" x"])[0] == (1, *bare)


def test_a_real_eos_is_a_target_when_it_is_also_the_padding():
    (example,) = Encoder(tiny.tokenizer()).examples([" Ann is<eos>"])
    assert example.ids[-1] == tiny.tokenizer().pad_token_id and example.targets == (
        False,
        True,
        True,
    )


@pytest.mark.parametrize("wrap", ["$A", "<bos> $A"])
def test_answers_only_covers_each_name_and_its_closing_token(wrap):
    tokenizer = tiny.tokenizer(wrap)
    text, spans = Templates().sentence("next-state", ["Ann", "Zoë Lee", "Éva"], ["parent", "child"])
    ((ids, targets),) = Encoder(tokenizer).examples([text], [spans])
    covered = [token for token, target in zip(ids, targets, strict=True) if target]
    assert tokenizer.decode(covered) == " Zoë Lee, Éva."


def test_two_names_with_the_same_tokens_are_refused():
    texts = [" J. Smith.", " J."]
    with pytest.raises(InputError, match="the same tokens"):
        NameTrie([(1, 2), (1, 2)], texts)


sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1)


@given(sequences, st.none() | st.integers(1, 30), st.integers(1, 40), sequences)
def test_every_token_sees_exactly_its_own_prefix(wanted, width, budget, earlier):
    stored = set(earlier) if width else set()
    seen = []
    for rows in passes(lay_out(wanted, width, stored), budget):
        grid = Grid(rows)
        assert len(rows) == 1 or grid.tokens.size <= budget
        for at, row in enumerate(rows):
            tokens = [prefix[-1] for prefix in row.stored] + [0] * (grid.past - len(row.stored))
            tokens += grid.tokens[at].tolist()
            for number, columns in row.sequences:
                visible = grid.visible()[at, columns[-1]].nonzero()[0]
                found = sorted((grid.positions[at, c], tokens[c]) for c in visible)
                assert columns[-1] >= 0 and found == list(enumerate(wanted[number]))
                seen.append(number)
    assert sorted(seen) == list(range(len(wanted)))


@given(sequences)
def test_a_wide_trie_computes_each_prefix_once(wanted):
    (row,) = lay_out(wanted, 10_000)
    assert len(row.new) == len({ids[:end] for ids in wanted for end in range(1, len(ids) + 1)})
