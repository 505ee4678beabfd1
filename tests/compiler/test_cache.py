"""A damaged file in the cache costs a compilation, and nothing else."""

from pathlib import Path

import pytest

from bidsim.compiler.cache import Notes
from bidsim.compiler.functions import compile_function


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[: len(x) // 2], flipped])
def test_damaged_code_is_compiled_again(tmp_path, suffix, damage):
    def triple(x):
        return 3 * x

    def in_a_new_process():
        dispatcher._reset_overloads()
        dispatcher._cache._cache_path = str(tmp_path)
        return dispatcher(2)

    dispatcher = compile_function(triple)
    assert in_a_new_process() == 6
    (path,) = tmp_path.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert in_a_new_process() == 6
    hits = dispatcher.stats.cache_hits.total()
    assert in_a_new_process() == 6
    assert dispatcher.stats.cache_hits.total() == hits + 1


def test_notes_outlast_their_process_unless_damaged(tmp_path):
    notes = Notes(str(tmp_path))
    notes.add("seen")
    assert Notes(str(tmp_path)).names == {"seen"}
    Path(notes._path).write_text('["se')
    assert Notes(str(tmp_path)).names == set()
    notes._path.unlink()
