"""Random small nets give the same results from the optimised native plan as from the references, op by op."""

import pytest

import doppio
from tests import bundles
from tests.corpus import assert_matches
from tests.passes.random_nets import RandomNet


@pytest.mark.parametrize("seed", range(150))
def test_the_native_plan_agrees_with_the_references(seed, tmp_path):
    made = RandomNet(seed)
    outputs = sorted({made.net.ops[-1].outputs[0], made.chance.choice(made.net.ops).outputs[0]})
    path = bundles.export(tmp_path, made.net, ["x"], outputs, made.parameters, shapes={"x": made.input_shape})
    predictor = doppio.load(path, threads=1 + seed % 2)
    for batch in (2, 1, 3):
        x = made.floats([batch, *made.input_shape[1:]])
        try:
            wanted = bundles.eagerly(made.net, {**made.parameters, "x": x}, outputs)
        except doppio.Error:
            assert batch != 2  # the net was grown on that size, and may tie it to a weight
            continue
        got = predictor.run({"x": x})
        for name in outputs:
            assert_matches(got[name], wanted[name], f"{name} at batch {batch}")
