"""Requests from files, the check of answers, and guesses for a server that gives no hints."""

import zipfile

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2

from doppio_loadtest import samples, tensors
from doppio_loadtest.errors import LoadTestError
from doppio_loadtest.protocol import message
from tests.loadtest.fakes import Refusal, targeting
from tests.serving.harness import triton_inputs

DATATYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FP16 FP32 FP64 BF16 BYTES".split()  # noqa: SIM905


def as_response(request):
    """The same tensors, as tritonclient reads them."""
    request = service_pb2.ModelInferRequest.FromString(request)
    outputs = [{"name": each.name, "datatype": each.datatype, "shape": each.shape} for each in request.inputs]
    return service_pb2.ModelInferResponse(outputs=outputs, raw_output_contents=request.raw_input_contents)


def sent(sample):
    result = triton.InferResult(as_response(sample.request))
    return {each.name: result.as_numpy(each.name) for each in result.get_response().outputs}


def generate(server, batch=None, shapes=None):
    with targeting(server.address) as target:
        return samples.generated(target, batch, shapes or {}, seed=0), target.probes


def test_every_datatype_is_generated_and_encoded_as_tritonclient_does_it(fake):
    workload, _ = generate(fake(inputs=[(name, name, (-1, 2)) for name in DATATYPES[-5:]]), batch=3)
    arrays = sent(workload.samples[0]) | {name: np.ones((3, 2), tensors.dtype_for(name)) for name in DATATYPES[:-5]}
    assert {array.shape for array in arrays.values()} == {(3, 2)}
    assert arrays["BF16"].dtype == ml_dtypes.bfloat16
    response = as_response(tensors.encode_request("m", "", arrays))
    assert [each.datatype for each in response.outputs] == list(arrays)
    assert list(response.raw_output_contents) == [each._get_content() for each in triton_inputs(arrays)]
    assert samples.Expectation(arrays, 0, 0).check(response) is None


def test_nothing_is_probed_where_there_is_no_choice(fake):
    server = fake()
    workload, probes = generate(server)
    assert (probes, server.arrived, workload.inputs) == (0, [], {"x": "float32 [1, 3]"})
    assert len({sample.request for sample in workload.samples}) == 256


@pytest.mark.parametrize("side", [224, 32, 27])
def test_an_image_gets_a_size_that_the_server_takes(fake, side):
    def compute(arrays):
        if arrays["x"].shape != (1, 1, side, side):
            raise Refusal("wrong size")
        return 0

    assert generate(fake(inputs=[("x", "FP32", (-1, 1, -1, -1))], compute=compute))[0].inputs == {
        "x": f"float32 [1, 1, {side}, {side}]"
    }


def test_integers_fall_back_to_zeros_and_the_figures_say_so(fake):
    def compute(arrays):
        if arrays["types"].any() or arrays["types"].shape[1] > 40:
            raise Refusal("out of range")
        return 0

    workload, _ = generate(fake(inputs=[("types", "INT64", (-1, -1))], compute=compute))
    assert workload.inputs == {"types": "int64 [1, 32]"}
    assert workload.notes[0].startswith("Every element of 'types' is 0")


def test_a_model_that_takes_no_guess_is_one_error_with_its_reason(fake):
    def compute(arrays):
        raise Refusal("expected sorted ids")

    with pytest.raises(LoadTestError, match=r"refused 2 guesses .* --shape or --input; .* expected sorted ids"):
        generate(fake(inputs=[("ids", "INT32", (-1,))], compute=compute))


def test_a_given_shape_is_used_and_checked(fake):
    server = fake(inputs=[("a:0", "FP32", (-1, 3, -1))])
    assert generate(server, shapes={"a:0": (2, 3, 9)})[0].inputs == {"a:0": "float32 [2, 3, 9]"}
    with pytest.raises(LoadTestError, match=r"input 'a:0' has shape \[-1, 3, -1\], got \[2, 4, 9\]"):
        generate(server, shapes={"a:0": (2, 4, 9)})
    with pytest.raises(LoadTestError, match="2 GiB"):
        generate(server, shapes={"a:0": (10**6, 3, 10**6)})
    with pytest.raises(LoadTestError, match="--batch needs an input whose first size varies"):
        generate(fake(inputs=[("x", "FP32", (3,))]), batch=2)


def test_the_other_inputs_follow_a_given_shape(fake):
    server = fake(inputs=[("tokens", "INT64", (-1, -1)), ("mask", "INT64", (-1, -1)), ("weight", "FP32", (-1,))])
    described = generate(server, shapes={"tokens": (4, 50)})[0].inputs
    assert described == {"tokens": "int64 [4, 50]", "mask": "int64 [4, 50]", "weight": "float32 [4]"}


@pytest.mark.parametrize(
    ("shape", "entry"),
    [("(0,", {}), (f"({2**60},)", {}), ("(0,)", {"flag_bits": 1}), ("(0,)", {"compress_type": 99})],
    ids=["broken header", "vast", "encrypted", "unknown compression"],
)
def test_a_damaged_file_is_one_line(fake, tmp_path, shape, entry):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("x.npy", np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little") + header)
        for name, value in entry.items():
            setattr(archive.getinfo("x.npy"), name, value)
    with targeting(fake().address) as target, pytest.raises(LoadTestError, match=r"cannot read .*in\.npz as an"):
        samples.from_files(target, [tmp_path / "in.npz"], [], 0, 0)


def test_a_float_that_does_not_fit_is_not_sent_as_infinity(fake, tmp_path):
    np.savez(tmp_path / "in.npz", x=[1e300])
    with targeting(fake(inputs=[("x", "FP32", (1,))]).address) as target:
        (sample,) = samples.from_files(target, [tmp_path / "in.npz"], [], 0, 0).samples
    assert sent(sample)["x"].item() == 1e300


def test_files_are_converted_only_where_no_value_changes_its_meaning(fake, tmp_path):
    server = fake(inputs=[("x", "FP32", (1,)), ("small", "INT32", (1,)), ("big", "INT32", (1,)), ("s", "BYTES", (1,))])
    np.savez(tmp_path / "in.npz", x=np.array([0.5], ">f8"), small=[7], big=[2**40], s=["é"])
    with targeting(server.address) as target:
        (sample,) = samples.from_files(target, [tmp_path / "in.npz"], [], 0, 0).samples
    assert {name: (str(x.dtype), x.item()) for name, x in sent(sample).items()} == {
        "x": ("float32", 0.5),
        "small": ("int32", 7),
        "big": ("int64", 2**40),
        "s": ("object", "é".encode()),
    }


@pytest.mark.parametrize(
    ("got", "want", "complaint"),
    [
        (np.float32([1, np.nan, np.inf]), [1.00001, np.nan, np.inf], None),
        (np.float32([1, 2]), [1, 2.5], "expected 2.5 at position 1, got 2.0"),
        (np.float32([np.nan]), [1.0], "expected 1.0 at position 0, got nan"),
        (np.int64([10**6]), [10**6 + 1], "expected 1000001 at position 0, got 1000000"),
        (np.float32([[1, 1]]), [1, 1], "expected shape [2], got [1, 2]"),
        (np.float32([1]), ["1"], "expected object, got float32"),
        (np.array([b"a"], object), ["b"], "expected b'b' at position 0, got b'a'"),
    ],
)
def test_answers_are_compared(got, want, complaint):
    response = as_response(tensors.encode_request("m", "", {"y": got}))
    failure = samples.Expectation({"y": tensors.sendable(np.array(want))}, 1e-4, 1e-5).check(response)
    assert failure == (complaint and ("WRONG_ANSWER", f"output 'y': {complaint}"))


def test_typed_contents_are_read_and_missing_or_cut_outputs_are_wrong():
    check = samples.Expectation({"y": np.float32([1, 2])}, 0, 0).check
    y = {"name": "y", "datatype": "FP32", "shape": [2]}
    response = message("ModelInferResponse")
    assert check(response(outputs=[y | {"contents": {"fp32_contents": [1, 2]}}])) is None
    assert check(response()).message == "output 'y': it is missing"
    assert check(response(outputs=[y], raw_output_contents=[b""])).kind == "WRONG_ANSWER"


def test_metadata_with_another_map_in_place_of_the_properties_is_read():
    entry = b"\x0a\x01k\x12\x03\x10\xff\x01"  # its value is a message, and not UTF-8
    assert message("ModelMetadataResponse").FromString(b"\x0a\x01m\x32\x08" + entry).name == "m"
