"""Compiling a plain function together with the helpers that it calls."""

from types import ModuleType

import pytest
from numba import TypingError

from bidsim.compiler.functions import compile_function, compile_helper, specialised
from bidsim.compiler.native import opener
from bidsim.compiler.records import Constant, location, record_class

FACTOR = 2


def scaled(x):
    return FACTOR * x


def one_more(x):
    return scaled(x) + 1


def test_helpers_need_no_decorator_and_constants_can_be_replaced():
    assert compile_function(one_more)(10) == 21
    assert compile_function(specialised(one_more, {"FACTOR": 3}))(10) == 31
    assert one_more(10) == 21


def test_the_same_code_is_compiled_once_and_changed_code_again():
    settings = ModuleType("settings_of_a_user")

    def rule(x):
        return x + settings.OFFSET

    settings.OFFSET = 1
    first = compile_function(rule)
    assert compile_function(rule) is first
    assert first(1) == 2
    settings.OFFSET = 5
    assert compile_function(rule)(1) == 6


def by_switch(self):
    if not self.wide:
        return self.amount
    return self.missing


def test_the_branch_that_a_switch_rules_out_is_not_compiled():
    def read(wide):
        record = record_class("Switched", {"amount": float, "wide": Constant(wide)})
        row, open_row = record(), opener(record, {"rule": compile_helper(by_switch)})
        row.amount = 3.0
        return compile_function(lambda address: open_row(address, 1).rule())(location(row)[0])

    assert read(False) == 3
    with pytest.raises(TypingError, match="missing"):
        read(True)
