"""Compiling a plain function together with the helpers that it calls."""

from types import ModuleType

from bidsim.compiler.functions import compile_function, specialised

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
