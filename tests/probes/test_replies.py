"""Reading a whole reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probes.answer_keys import Names
from probes.generation import Reply
from probes.mentions import names_given

NAMES = {"Ann", "Ann Lee", "Bo", "Cy", "Sales", "5", "$4.50", "KB-22", "Acme Inc.", "北京"}


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("Ann Lee.", {"Ann Lee"}),
        ("Bo's manager is Ann.", {"Bo", "Ann"}),
        ("She works in sales.", {"Sales"}),
        ("Ann, Ann Lee and Bo.", {"Ann", "Ann Lee", "Bo"}),
        ("It is Cy, not Bo.", {"Cy"}),
        ("It costs $4.50, from Acme Inc.", {"$4.50", "Acme Inc."}),
        ("它在北京市", {"北京"}),
        ("Ann Smith.", set()),
        ("Mary Ann.", set()),
        ("Bob and Joanna.", set()),
        ("5.5, 15 or KB-5.", set()),
        ("KB-221, KB-22-1 or $4.509.", set()),
    ],
)
def test_only_whole_names_are_read(reply, found):
    assert names_given(reply, NAMES) == found


@given(st.lists(st.sampled_from(sorted(NAMES)), min_size=1, unique=True))
def test_a_list_gives_its_names_and_no_other(names):
    assert names_given(f"They are {', '.join(names)}.", NAMES) == set(names)


@pytest.mark.parametrize(
    ("reply", "is_list", "right"),
    [
        (Reply("Bo's manager is Ann, of Sales.", True), False, True),
        (Reply("Ann. Ann. Ann.", False), False, False),
        (Reply("Ann or Ann Lee.", True), False, False),
        (Reply("Bo.", True), False, False),
        (Reply("Cy and Ann.", True), True, True),
        (Reply("Ann.", True), True, False),
        (Reply("Ann, Ann Lee and Cy.", True), True, False),
    ],
)
def test_a_reply_must_stop_and_name_nothing_false(reply, is_list, right):
    options, true = {"Ann", "Ann Lee", "Bo", "Cy"}, {"Ann", "Cy"}
    assert Names("Ann", NAMES, options, {"Bo", *true}, true, is_list).accepts(*reply) == right
