"""What a model advertises, what else it takes, and how it refuses the rest."""

import gc

import numpy as np
import pytest

import doppio
from doppio.formats.caffe2.messages import net_to_bytes
from doppio.runtime import plans
from doppio.runtime.loading import load_model
from tests import bundles
from tests.bundles import floats
from tests.corpus import BUNDLES, assert_all_match, bundle_cases


@pytest.fixture
def compiled(monkeypatch):
    """The traces that have been compiled since load."""
    traces, compile_plan = [], plans.compile_plan
    monkeypatch.setattr(
        plans, "compile_plan", lambda program, trace: traces.append(trace) or compile_plan(program, trace)
    )
    return traces


@pytest.fixture
def dense(tmp_path):
    net = doppio.Net()
    net.FC(["x", "w", "b"], "y")
    return bundles.load(tmp_path, net, ["x"], ["y"], {"w": floats(100, 60), "b": floats(100)})


def described(specs):
    return {spec.name: f"{spec.dtype} {list(spec.shape)}" for spec in specs}


def test_types_and_sizes_are_inferred_from_use():
    inputs = described(doppio.load(BUNDLES / "dlrm_small").inputs)
    assert [inputs[name] for name in ("dense", "ids_1", "lengths_1", "weights_1")] == [
        "float32 [-1, 13]",
        "int64 [-1]",
        "int32 [-1]",
        "float32 [-1]",
    ]


def test_a_size_is_advertised_only_if_every_branch_needs_it(tmp_path):
    assert described(doppio.load(BUNDLES / "control_flow").inputs)["data"] == "float32 [-1, 6]"
    dense, net = doppio.Net(), doppio.Net()
    dense.FC(["x", "w", "b"], "x")
    net.If("flag", "x", then_net=dense)
    predictor = bundles.load(tmp_path, net, ["x", "flag"], ["x"], {"w": floats(2, 3), "b": floats(2)})
    assert predictor.run({"x": floats(1, 7), "flag": [False]})["x"].shape == (1, 7)


def test_a_use_some_operators_later_settles_type_and_rank(tmp_path):
    net = doppio.Net()
    net.Copy("ids", "copied")
    net.Add(["copied", "offsets"], "shifted")
    net.Gather(["table", "shifted"], "rows")
    net.Relu("image", "positive")
    net.Conv(["positive", "filters"], "maps", kernel=1)
    parameters = {"table": floats(9, 2), "filters": floats(4, 3, 1, 1)}
    inputs = described(bundles.load(tmp_path, net, ["ids", "offsets", "image"], ["rows", "maps"], parameters).inputs)
    assert inputs["ids"].startswith("int64")
    assert inputs["offsets"].startswith("int64")
    assert inputs["image"] == "float32 [-1, 3, -1, -1]"


def test_several_inputs_of_one_operator_are_settled_in_turn(tmp_path):
    net, kinds = doppio.Net(), ("weights", "ids", "lengths")
    inputs = {kind: [f"{kind}{number}" for number in range(6)] for kind in kinds}
    for kind, names in inputs.items():
        net.Concat(names, [kind, f"{kind}_sizes"], axis=0)
    net.SparseLengthsWeightedSum(["table", *kinds], "y")
    names = [name for names in inputs.values() for name in names]
    found = described(bundles.load(tmp_path, net, names, ["y"], {"table": floats(9, 2)}).inputs)
    assert [{found[name] for name in inputs[kind]} for kind in kinds] == [{"float32 [-1]"}, *[{"int64 [-1]"}] * 2]


def test_new_sizes_and_either_index_type_compile_nothing(compiled):
    predictor = doppio.load(BUNDLES / "dlrm_small")
    for number, (inputs, outputs) in enumerate(bundle_cases("dlrm_small")):
        for table in range(4):
            name = f"ids_{table}"
            inputs[name] = inputs[name].astype(np.int32 if (number + table) % 2 else np.int64)
        assert_all_match(predictor.run(inputs), outputs)
    assert compiled == []


def test_another_rank_is_compiled_once_and_shares_the_packed_weights(dense, compiled):
    x = floats(2, 60)
    want = dense.run({"x": x})["y"]
    for shape in ((2, 6, 10), (2, 60), (2, 3, 20)):
        np.testing.assert_array_equal(dense.run({"x": x.reshape(shape)})["y"], want)
    assert len(compiled) == 1


@pytest.mark.parametrize("example", [(1, 80), (1, 1, 80)])
@pytest.mark.parametrize("scale", [floats(80), floats(1, 1, 80)])
def test_every_rank_can_use_the_weights_that_were_packed_for_the_advertised_one(tmp_path, example, scale):
    net = doppio.Net()
    net.BatchMatMul(["x", "w"], "h", broadcast=1)
    net.Mul(["h", "scale"], "y")
    parameters = {"w": floats(80, 80) / 9, "scale": scale}
    predictor = bundles.load(tmp_path, net, ["x"], ["y"], parameters, shapes={"x": example})
    for x in (floats(80), floats(2, 80), floats(2, 3, 80)):
        assert_all_match(predictor.run({"x": x}), {"y": x @ parameters["w"] * scale})


def test_declared_indices_may_have_either_width_and_other_declared_types_are_binding(tmp_path):
    init, net = doppio.Net(), doppio.Net()
    init.GivenTensorFill([], "table", shape=[3], values=[5.0, 6.0, 7.0])
    net.Gather(["table", "ids"], "rows")
    net.Copy("count", "same")
    (tmp_path / "init_net.pb").write_bytes(net_to_bytes(init))
    (tmp_path / "predict_net.pb").write_bytes(net_to_bytes(net))
    (tmp_path / "value_info.json").write_text('{"ids": [7, [1]], "count": [7, [1]]}')
    predictor = doppio.load(tmp_path)
    for ids in (np.int32([2]), np.int64([2])):
        assert predictor.run({"ids": ids, "count": np.int64([1])})["rows"].tolist() == [7]
    with pytest.raises(doppio.Error, match="input 'count': expected int64, got int32"):
        predictor.run({"ids": np.int64([2]), "count": np.int32([1])})


def test_packing_frees_the_original_weights(tmp_path):
    net = doppio.Net()
    net.FC(["x", "w", "b"], "h")
    net.FC(["h", "tied", "b"], "y")
    net.Gather(["tied", "ids"], "rows")
    parameters = {"w": floats(100, 60), "tied": floats(100, 100), "b": floats(100)}
    nodes = load_model(bundles.export(tmp_path, net, ["x", "ids"], ["y", "rows"], parameters)).plan.graph.nodes
    packed, tied = (node.operands[1].constant for node in nodes if node.primitive.name == "Linear")
    np.testing.assert_array_equal(tied.array(), parameters["tied"])
    with pytest.raises(doppio.Error, match="were packed"):
        packed.array()


def test_an_input_that_nothing_determines_is_advertised_as_float32_and_takes_any_type(tmp_path):
    net = doppio.Net()
    net.Copy("x", "y")
    predictor = bundles.load(tmp_path, net, ["x"], ["y"])
    assert predictor.inputs[0].dtype is doppio.float32
    for _ in range(2):  # more signatures than any cache holds
        for rank in range(8):
            for dtype in (np.int8, np.int64, np.float16, np.bool_, np.bytes_):
                x = np.ones((1,) * rank, dtype)
                assert_all_match(predictor.run({"x": x}), {"y": x})


def test_an_input_that_gives_a_rank_or_an_axis_is_compiled_per_value(tmp_path, compiled):
    net = doppio.Net()
    net.Reshape(["x", "shape"], ["y", "old"])
    net.Tile(["x", "times", "axis"], "tiled")
    predictor, x = bundles.load(tmp_path, net, ["x", "shape", "times", "axis"], ["y", "tiled"]), floats(2, 3)
    for shape, axis in [([6], 0), ([3, 2], 1), ([1, 6], 1), ([6], 0)]:
        got = predictor.run({"x": x, "shape": shape, "times": np.int32([2]), "axis": np.int32([axis])})
        assert_all_match(got, {"y": x.reshape(shape), "tiled": np.concatenate([x, x], axis)})
    assert len(compiled) == 2


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": floats(2, 7)}, r"input 'x': expected shape \[-1, 60\], got \[2, 7\]"),
        ({"x": floats(60)}, r"input 'x': expected .*\[-1, 60\], got .*\[60\]"),
        ({"x": np.zeros((2, 60))}, r"input 'x': expected float32 \[-1, 60\], got float64 \[2, 60\]"),
        ({"x": [["a"] * 60]}, r"input 'x': expected float32 .*got string"),
        ({"x": np.zeros((2, 60), complex)}, "input 'x': .*complex128"),
        ({"x": [[1.0], [1.0, 2.0]]}, "input 'x': not an array"),
        ({"x": None}, "input 'x': .*NoneType"),
        ({"x": floats(2, 60), "z": floats(1)}, "unknown input 'z'; the model has: x"),
        ({"x\n\x1b": floats(1)}, r"unknown input 'x\\n\\x1b'"),
        ({"x": np.broadcast_to(np.float32(1), (2**50, 60))}, "input 'x': out of memory"),
        ({0: floats(2, 60)}, "unknown input 0"),
        ({}, "input 'x' is missing"),
        (floats(2, 60), "expected a mapping"),
    ],
)
def test_a_bad_request_says_what_was_expected_and_the_next_one_works(dense, inputs, message):
    with pytest.raises(doppio.Error, match=message):
        dense.run(inputs)
    assert dense.run({"x": floats(2, 60)})["y"].shape == (2, 100)


def test_arrays_in_any_memory_layout_give_the_same_answer(dense):
    x = floats(4, 60)
    want = dense.run({"x": x})
    misaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for variant in (np.asfortranarray(x), x.astype(">f4"), np.repeat(x, 2, 1)[:, ::2], misaligned):
        assert_all_match(dense.run({"x": variant}), want)


def test_a_net_that_no_input_could_satisfy_fails_at_load(tmp_path):
    net = doppio.Net()
    net.FC(["x", "w", "b"], "h")
    net.FC(["h", "w", "b"], "y")
    with pytest.raises(doppio.Error, match=r"minidb: FC 'y': .*expected 3, got 2"):
        bundles.load(tmp_path, net, ["x"], ["y"], {"w": floats(2, 3), "b": floats(2)})


def test_one_error_lists_every_unsupported_operator(tmp_path):
    global_init, branch, net = doppio.Net(), doppio.Net(), doppio.Net()
    global_init.Conjure([], "w")
    branch.Vanish("x", "y")
    net.Levitate(["x", "w"], "y")
    net.If("x", "y", then_net=branch)
    with pytest.raises(doppio.Error, match="unsupported operators: Conjure, Levitate, Vanish"):
        bundles.load(tmp_path, net, ["x"], ["y"], global_init_net=global_init)


def test_a_request_for_more_memory_than_there_is_fails_alone(tmp_path):
    net = doppio.Net()
    net.Expand(["x", "shape"], "y")
    predictor = bundles.load(tmp_path, net, ["x", "shape"], ["y"])
    for size in (2**45, 2**62):
        with pytest.raises(doppio.Error, match=r"memory|overflows"):
            predictor.run({"x": floats(1), "shape": [size]})
    assert predictor.run({"x": floats(1), "shape": [3]})["y"].shape == (3,)


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"threads": 0}, {"threads": "2"}])
def test_bad_options_are_refused(options):
    with pytest.raises(doppio.Error, match=next(iter(options))):
        doppio.load(BUNDLES / "mlp", **options)


def test_a_long_net_advertises_sizes_that_its_first_and_its_last_layers_need(tmp_path):
    net = doppio.Net()
    net.FC(["early", "w", "b"], "h")
    for _ in range(600):
        net.Negative("h", "h")
    net.FC(["late", "w", "b"], "y")
    predictor = bundles.load(tmp_path, net, ["early", "late"], ["h", "y"], {"w": floats(2, 3), "b": floats(2)})
    assert described(predictor.inputs) == {"early": "float32 [-1, 3]", "late": "float32 [-1, 3]"}
    assert gc.isenabled()
