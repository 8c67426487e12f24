"""The range coder must write the same bytes everywhere."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtool.ops.range_coder import TOTAL, Reader, Writer, table


def message(seed, count):
    rng = np.random.default_rng(seed)
    size = rng.choice([2, 16, 17, 351])
    weights = [rng.random(size) ** 30 + 1e-9, np.arange(size) == 0, np.ones(size)]
    starts = np.append(np.sort([0, *rng.integers(count + 1, size=2)]), count)
    symbols = rng.integers(size, size=count) * (rng.random(count) < 0.5)
    sizes = rng.choice([1, 2, 3, 256, 1000, TOTAL - 1, TOTAL], count)
    even = np.where(rng.random(count) < 0.3, sizes - 1, rng.integers(sizes))
    return symbols, [*map(table, weights)], starts, even, sizes


def written(backend, symbols, tables, starts, even, sizes):
    (writer := Writer(backend)).runs(symbols, tables, starts)
    writer.evenly(even, sizes)
    return writer.finish()


@pytest.mark.parametrize("count", [0, 1, 2, 5, 300])
def test_every_processor_writes_the_references_bytes_and_reads_them(instruction_set, count):
    for seed in range(20):
        symbols, tables, starts, even, sizes = given = message(seed, count)
        stored = written("cpu", *given)
        assert stored == written("reference", *given)
        for backend in "cpu", "reference":
            reader = Reader(stored, backend)
            np.testing.assert_array_equal(reader.runs(tables, starts), symbols)
            np.testing.assert_array_equal(reader.evenly(sizes), even)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_sum_carries_through_a_run_of_full_words(instruction_set, backend):
    """Symbols that keep a round number inside the interval leave every word undecided."""
    sizes, stored = np.full(60, 1000), np.array([1 << 31] + [0] * 20, "<u4").tobytes()
    symbols = Reader(stored, backend).evenly(sizes)
    words = []
    for last in 0, 999:
        symbols[-1] = last
        (writer := Writer(backend)).evenly(symbols, sizes)
        words.append(np.frombuffer(writer.finish(), "<u4"))
        np.testing.assert_array_equal(Reader(words[-1].tobytes(), backend).evenly(sizes), symbols)
    assert words[0][:9].tolist() == [(1 << 31) - 1] + [(1 << 32) - 1] * 8
    assert words[1][:9].tolist() == [1 << 31] + [0] * 8


@given(st.lists(st.sampled_from([bytes(4), b"\xff" * 4]) | st.binary(min_size=4, max_size=4)))
def test_any_bytes_are_read_or_refused_as_the_reference_does(instruction_set, words):
    def read(backend):
        reader = Reader(b"".join(words), backend)
        try:
            return [*reader.runs(tables, starts), *reader.evenly(sizes)]
        except ValueError as error:
            return str(error)

    _, tables, starts, _, sizes = message(len(words), 40)
    assert read("cpu") == read("reference")


@pytest.mark.parametrize("symbol", [-1, 3, 1 << 32])
def test_a_symbol_outside_its_table_is_refused(symbol):
    with pytest.raises(ValueError, match="outside its table"):
        Writer().runs(np.array([symbol]), [table(np.ones(3))], [0, 1])
    with pytest.raises(ValueError, match="outside its table"):
        Writer().evenly(np.array([symbol]), np.array([3]))
