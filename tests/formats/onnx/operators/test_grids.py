import pytest

import doppio
from tests.bundles import floats
from tests.formats.onnx.oracle import assert_matches_onnxruntime, can_merge_requests, parse, save, steps_of

COUNTING = """shape = Shape(like)  n = Gather(shape, zero)  m = Gather(shape, one)  column = Range(zero, n, one)
    i = Unsqueeze(column, last)  j = Range({start}, m, {step})"""
FLATTENED = """size = Shape(x)  width = Gather(size, one)  flat = Reshape(x, last)
    first = Mul(i, width)  k = Add(j, first)  y = Gather(flat, k)"""
STACKED = """both = Add(i, j)  grid = Shape(both)  ii = Expand(i, grid)  jj = Expand(j, grid)
    a = Unsqueeze(ii, last)  b = Unsqueeze(jj, last)  k = Concat <axis = -1> ({order})  y = GatherND(x, k)"""


def model(folder, lookup, like="x", start="zero", step="one", order="a, b"):
    nodes = f"like = Identity({like}) {COUNTING} {lookup}".format(start=start, step=step, order=order)
    return save(folder, parse(f"(float[A, B] x, float[C, D] z) => (y) {{ {nodes} }}", zero=0, one=1, two=2, last=[-1]))


def request(x, z):
    return {"x": floats(*x), "z": floats(*z)}


@pytest.mark.parametrize("lookup", [FLATTENED, STACKED], ids=["flattened", "stacked"])
def test_a_lookup_of_every_cell_in_order_keeps_rows_apart(lookup, tmp_path):
    loaded = assert_matches_onnxruntime(model(tmp_path, lookup), request((3, 4), (1, 1)), request((1, 1), (1, 1)))
    assert "Gather" not in steps_of(loaded)
    assert can_merge_requests(loaded)


@pytest.mark.parametrize("lookup", [FLATTENED, STACKED], ids=["flattened", "stacked"])
@pytest.mark.parametrize("options", [{"like": "z"}, {"start": "one"}, {"step": "two"}, {"order": "b, a"}], ids=str)
def test_other_counts_give_the_same_as_a_lookup(lookup, options, tmp_path):
    assert_matches_onnxruntime(model(tmp_path, lookup, **options), request((4, 4), (2, 3)), request((5, 5), (1, 5)))


def test_counting_past_the_end_is_refused(tmp_path):
    predictor = doppio.load(model(tmp_path, STACKED, like="z"))
    for beyond in (4, 4), (3, 5):
        with pytest.raises(doppio.Error, match="GatherND 'y': cannot take"):
            predictor.run(request((3, 4), beyond))
