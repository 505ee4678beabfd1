"""Python and compiled code see the same fields of a table, in every layout."""

import numpy as np
import pytest

from bidsim.compiler.functions import compile_function
from bidsim.compiler.native import opener
from bidsim.compiler.records import Layout, Record, Vector, column, laid_out, location, regrown


class Row(Record):
    amount: float
    count: int
    odd: bool
    parts: Vector


@pytest.mark.parametrize("layout", Layout)
def test_compiled_code_reads_and_writes_what_python_does(layout):
    table = laid_out(Row, layout)(3)
    open_table = opener(type(table))

    def update(address, stride):
        for k in range(3):
            row = open_table(address, stride)[k]
            row.amount += row.parts[1]
            row.parts[0] = row.count
            row.odd = row.count % 2 == 1

    column(table, "count")[:] = [4, 5, 6]
    for k in range(3):
        table[k].amount, table[k].parts = 0.5, np.array([0.0, k])
    compile_function(update)(*location(table))
    assert column(table, "amount").tolist() == [0.5, 1.5, 2.5]
    assert [(table[k].parts[0], table[k].odd) for k in range(3)] == [(4, 0), (5, 1), (6, 0)]


def test_a_regrown_table_keeps_the_chosen_rows():
    table = Row(4)
    column(table, "count")[:] = [1, 2, 3, 4]
    assert column(regrown(table, 1, 3, 2), "count").tolist() == [2, 3, 0, 0]
