import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import doppio
from doppio.examples import DIGITS
from doppio.formats.reading import read_model
from doppio.runtime.loading import load_model
from tests.bundles import floats
from tests.formats.onnx.oracle import assert_matches_onnxruntime, parse, save, steps_of
from tests.formats.refusals import refusal

X, W = floats(2, 80), floats(80, 70)
PRODUCT = "(float[N, 80] x) => (float[N, 70] y) { y = MatMul(x, w) }"


def load_refusal(path):
    with pytest.raises(doppio.Error) as raised:
        doppio.load(path)
    assert str(path) in str(raised.value)
    return str(raised.value)


def test_a_model_is_known_by_its_content_and_named_after_its_folder(tmp_path):
    folder = tmp_path / "ranker"
    folder.mkdir()
    (folder / "weights.bin").write_bytes(parse(PRODUCT, w=W).SerializeToString())
    (folder / "README.md").write_text("A model")
    model = read_model(folder)
    assert (model.name, model.platform) == ("ranker", "onnxruntime_onnx")
    assert read_model(folder / "weights.bin").name == "weights"


def test_among_several_models_only_the_usual_name_is_chosen(tmp_path):
    first, second = (save(tmp_path, parse(PRODUCT, w=weights)) for weights in (W, -W))
    assert "expected one model" in refusal(tmp_path)
    second.rename(tmp_path / "model.onnx")
    np.testing.assert_array_equal(read_model(tmp_path).parameters["w"], -W)
    first.write_bytes(DIGITS.read_bytes())
    assert "model.onnx and a Caffe2 one" in refusal(tmp_path)


def test_caffe2_models_load_without_importing_onnx():
    script = "import sys, doppio.cli.main, doppio.examples as e; doppio.load(e.DIGITS); sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_constant_subgraphs_are_the_global_init_and_random_ones_are_not(tmp_path):
    text = """(float[N, 70] x) => (float[N, 80] y) {
        t = Transpose(w)  noise = RandomNormalLike(t)  noisy = Add(t, noise)  y = MatMul(x, noisy) }"""
    model = read_model(save(tmp_path, parse(text, w=W)))
    assert [op.type for op in model.global_init.ops] == ["Transpose"]
    assert [op.type for op in model.predict.ops] == ["RandomNormalLike", "Add", "MatMul"]


def test_nodes_may_come_in_any_order(tmp_path):
    text = """(float[N] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = a () => (float[N] p) { p = Neg(b) }, else_branch = b () => (float[N] q) { q = Abs(x) }>
        b = Relu(a)  a = Sin(x) }"""
    model = doppio.load(save(tmp_path, parse(text)))
    np.testing.assert_allclose(model.run({"x": X[0], "c": True})["y"], -np.sin(X[0]).clip(0), atol=1e-6)


def test_declared_types_and_shapes_bind_inputs_and_describe_outputs(tmp_path):
    text = "(int32[N, 3] x, int64[2] shape) => (int32[M, 6] y) { y = Reshape(x, shape) }"
    model = doppio.load(save(tmp_path, parse(text)))
    assert [(spec.dtype, spec.shape) for spec in (*model.inputs, *model.outputs)] == [
        (doppio.int32, (-1, 3)),
        (doppio.int64, (2,)),
        (doppio.int32, (-1, 6)),
    ]
    for x, message in (np.ones((2, 3), np.int64), "expected int32"), (np.ones((3, 2), np.int32), "expected shape"):
        with pytest.raises(doppio.Error, match=message):
            model.run({"x": x, "shape": [1, 6]})


def test_outputs_are_advertised_even_if_each_plan_depends_on_a_request(tmp_path):
    text = "(double[N, 3] x, int64[1] axes) => (double[A, B] y) { y = ReduceSum(x, axes) }"
    (output,) = doppio.load(save(tmp_path, parse(text))).outputs
    assert (output.dtype, output.shape) == (doppio.float64, (-1, -1))


LISTED = "(float[N, 80] x, float[80, 70] w, float[70] b) => (float[N, 70] y) { p = MatMul(x, w)  y = Add(p, b) }"


def test_an_initializer_listed_as_an_input_is_a_weight_that_one_request_may_replace(tmp_path):
    path, b = save(tmp_path, parse(LISTED, w=W, b=W[0])), W[1]
    requests = {"x": X}, {"x": X, "b": b}, {"x": X}, {"x": X, "w": -W}, {"x": X, "w": 2 * W, "b": b}, {"x": X, "b": -b}
    loaded = assert_matches_onnxruntime(path, *requests, one_native_plan=False)
    assert [spec.name for spec in loaded.inputs] == ["x"]
    assert steps_of(loaded) == ["Linear"]
    with pytest.raises(doppio.Error, match="input 'b': expected shape"):
        doppio.Predictor(loaded).run({"x": X, "b": b[1:]})


def test_in_old_files_which_list_every_initializer_none_can_be_replaced(tmp_path):
    model = doppio.load(save(tmp_path, parse(LISTED, opset=8, ir_version=3, w=W, b=W[0])))
    with pytest.raises(doppio.Error, match="unknown input 'b'"):
        model.run({"x": X, "b": W[1]})


def test_sparse_initializers_and_four_bit_weights_are_read(tmp_path):
    model = parse(
        "(float[4] x) => (float[4] y) { d = DequantizeLinear(q, scale)  y = Sum(x, s, d) }", scale=np.float32(2)
    )
    values = helper.make_tensor("s", TensorProto.FLOAT, [1], [5])
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.array([2])), [4])
    )
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [4], [-8, -1, 0, 7]))
    assert doppio.load(save(tmp_path, model)).run({"x": np.ones(4, np.float32)})["y"].tolist() == [-15, -1, 6, 15]


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data, path = parse(PRODUCT, w=W).SerializeToString(), tmp_path / "cut.onnx"
    first_opset_ends = data.rindex(b"com.microsoft") - 4
    for size in *range(3, 120), len(data) // 2, *range(first_opset_ends - 30, first_opset_ends):
        path.write_bytes(data[:size])
        assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("data", "kind"), [(b"", "empty"), (b"version https://git-lfs", "a Git LFS"), (b"\xff" * 99, "something else")]
)
def test_a_file_that_is_onnx_only_by_name_is_refused_as_such(data, kind, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    assert f"expected an ONNX model, but the file is {kind}" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize("domain", ["ai.onnx", "com.microsoft"])
def test_an_opset_that_is_too_new_is_refused_among_other_imports(domain, tmp_path):
    model = parse(PRODUCT, w=W)
    model.opset_import.insert(0, helper.make_opsetid(domain, 1000))
    assert "is too new" in load_refusal(save(tmp_path, model))


def test_damaged_bytes_give_a_result_or_an_error(tmp_path):
    text = """(float[N, 1, 4, 4] x) => (float[N, K] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w)  p = MaxPool <kernel_shape = [2, 2]> (c)  y = Reshape(p, shape) }"""
    data, random = parse(text, w=floats(1, 1, 2, 2), shape=[0, -1]).SerializeToString(), np.random.default_rng(0)
    refused = 0
    for position in range(3, len(data)):
        (tmp_path / "m.onnx").write_bytes(data[:position] + random.bytes(1) + data[position + 1 :])
        try:
            doppio.load(tmp_path / "m.onnx").run({"x": floats(1, 1, 4, 4)})
        except doppio.Error:
            refused += 1
    assert 100 < refused < len(data) - 20


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ("a = Add(x, b)  b = Relu(a)  y = Neg(b)", {}, "a cycle through 'a', 'b'"),
        ("y = Add(x, y)", {}, "a cycle through 'y'"),
        ("y = Add(x, ghost)", {}, "no input, initializer or node gives 'ghost'"),
        ("y = Neg(x)  y = Abs(x)", {}, "'y' already has a value"),
        ("y = Neg(x)", {"opset": 1000}, "opset 1000 is too new"),
        ("y = Add(x, x)", {"opset": 6}, "opset 6 is too old"),
        ("y = Gelu(x)", {"opset": 13}, "came with opset 20"),
        ("a = Frobnicate(x)  y = com.microsoft.Twiddle(a)", {}, "operators: Frobnicate, com.microsoft.Twiddle"),
        ("y = Relu <slope = 2.0> (x)", {}, "Relu 'y': argument 'slope' is not supported"),
        ("y = Shrink <slope = 2.0> (x)", {}, "Shrink 'y': argument 'slope' is not supported"),
        ("y = Softmax <axis = 1.0> (x)", {}, "expected an integer, got a float"),
        ("y = Add(x)", {}, "number of inputs: expected 2, got 1"),
        ("y = Cast <to = 17> (x)", {}, "element type float8e4m3fn is not supported"),
    ],
)
def test_a_faulty_graph_is_refused_at_load(nodes, options, message, tmp_path):
    assert message in load_refusal(save(tmp_path, parse(f"(float[N] x) => (float[N] y) {{ {nodes} }}", **options)))


def test_an_initializer_with_too_few_bytes_is_refused(tmp_path):
    model = parse(PRODUCT, w=W)
    model.graph.initializer[0].dims[0] = 2**40
    assert "initializer 'w': the data does not fit" in refusal(save(tmp_path, model))


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, whose weights are in `w.data`."""
    (tmp_path / "model").mkdir()
    return save(tmp_path / "model", parse(PRODUCT, w=W), save_as_external_data=True, location="w.data")


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read_from_beside_the_model_or_below(external):
    assert_matches_onnxruntime(external, {"x": X})
    (external.parent / "below").mkdir()
    (external.parent / "below/w").write_bytes(b"abc" + W.tobytes())
    relocate(external, location="below/w", offset="3")
    np.testing.assert_array_equal(read_model(external.parent).parameters["w"], W)


def test_external_data_is_read_from_the_links_of_a_download_cache(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in external, external.with_name("w.data"):
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    np.testing.assert_array_equal(read_model(tmp_path / "snapshot").parameters["w"], W)


def test_missing_or_short_external_data_is_refused(external):
    external.with_name("w.data").write_bytes(W.tobytes()[:-1])
    assert "w.data: the file is cut short" in refusal(external)
    external.with_name("w.data").unlink()
    assert "w.data: No such file" in refusal(external)
    relocate(external, offset="-1")
    assert "expected an offset and a length" in refusal(external)


def test_external_data_outside_the_folder_is_refused(external, tmp_path):
    outside = external.with_name("w.data").rename(tmp_path / "outside")
    external.with_name("link").symlink_to(outside)
    external.with_name("up").symlink_to(tmp_path)
    for location in "../outside", str(outside), "link", "up/outside":
        relocate(external, location=location)
        assert f"'{location}' is outside the model's folder" in refusal(external)


def functions(*bodies):
    return "".join(f'<domain: "local", opset_import: ["": 21, "local": 1]> {body} ' for body in bodies)


def test_functions_nest_and_pass_on_attributes_defaults_and_absent_inputs(tmp_path):
    text = """(float[N, 80] x) => (float[N, 80] y, float[N, 80] z) {
        y = local.Outer <slope = 0.5> (x, low)  z = local.Outer(x) }""" + functions(
        "Outer <slope: float = 0.25> (x, low) => (y) { y = local.Inner <alpha: float = @slope> (x, low) }",
        "Inner <alpha> (a, b) => (y) { x = LeakyRelu <alpha: float = @alpha> (a)  y = Clip(x, b) }",
    )
    results = doppio.Predictor(load_model(save(tmp_path, parse(text, low=np.float32(-0.3))))).run({"x": X})
    np.testing.assert_array_equal(results["y"], np.maximum(X, X / 2).clip(np.float32(-0.3)))
    np.testing.assert_array_equal(results["z"], np.maximum(X, X / 4))


def test_a_function_that_calls_itself_or_uses_an_unknown_operator_is_refused(tmp_path):
    graph = "(float[N] x) => (float[N] y) { y = local.A(x) }"
    endless = functions("A (x) => (y) { y = local.B(x) }", "B (x) => (y) { y = local.A(x) }")
    assert "function 'A' calls itself" in refusal(save(tmp_path, parse(graph + endless)))
    unknown = functions("A (x) => (y) { y = Frobnicate(x) }")
    assert "unsupported operator: Frobnicate" in load_refusal(save(tmp_path, parse(graph + unknown)))
