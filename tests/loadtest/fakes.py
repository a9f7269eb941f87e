"""A small server on Triton's own stubs, whose answers a test decides, and ways to run the command."""

import contextlib
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import triton_to_np_dtype

from doppio_loadtest.protocol import Endpoint
from doppio_loadtest.target import Target
from tests.serving.harness import PATIENCE_SECS

COMMAND = (sys.executable, "-m", "doppio_loadtest")


class Refusal(Exception):
    pass


class FakeServer(service_pb2_grpc.GRPCInferenceServiceServicer):
    """Model "m" gives `y = compute(arrays)`, which may raise Refusal. It claims 2 ms of queue and 3 ms of compute."""

    def __init__(self, inputs=(("x", "FP32", (-1, 3)),), compute=None, token=None, statistics=True):
        self.inputs = [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in inputs]
        self.compute = compute or (lambda arrays: 2 * arrays.get("x", np.float32(0)))
        self.token, self.statistics = token, statistics
        self.gate = threading.Event()  # requests wait while it is clear
        self.gate.set()
        self.arrived, self.served, self.refused, self.peers, self.streams = [], [], [], set(), []

    def admit(self, context):
        if self.token and dict(context.invocation_metadata()).get("authorization") != f"Bearer {self.token}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "bad token")

    def ServerMetadata(self, request, context):
        return service_pb2.ServerMetadataResponse(name="fake", extensions=["statistics"] * self.statistics)

    def ModelMetadata(self, request, context):
        self.admit(context)
        if request.name != "m":
            context.abort(grpc.StatusCode.NOT_FOUND, "unknown\nmodel")
        return service_pb2.ModelMetadataResponse(name="m", inputs=self.inputs)

    def ModelStatistics(self, request, context):
        count = len(self.served)
        nanoseconds = {"success": 0, "queue": 2_000_000, "compute_input": 1_000_000, "compute_infer": 2_000_000}
        times = {name: {"count": count, "ns": count * each} for name, each in nanoseconds.items()}
        times["fail"] = {"count": len(self.refused)}
        return service_pb2.ModelStatisticsResponse(model_stats=[{"name": "m", "inference_stats": times}])

    def ModelInfer(self, request, context):
        self.admit(context)
        try:
            return self.answer(request, context)
        except Refusal as refusal:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))

    def ModelStreamInfer(self, requests, context):
        self.admit(context)
        self.streams.append(context)
        for request in requests:
            try:
                yield service_pb2.ModelStreamInferResponse(infer_response=self.answer(request, context))
            except Refusal as refusal:
                yield service_pb2.ModelStreamInferResponse(error_message=str(refusal))  # with no id, as Triton may

    def answer(self, request, context):
        arrays = {
            tensor.name: np.frombuffer(raw, triton_to_np_dtype(tensor.datatype)).reshape(tensor.shape)
            for tensor, raw in zip(request.inputs, request.raw_input_contents, strict=True)
        }
        self.peers.add(context.peer())
        self.arrived.append(arrays)
        self.gate.wait(PATIENCE_SECS)
        try:
            y = np.float32(self.compute(arrays))
        except Refusal:
            self.refused.append(arrays)
            raise
        self.served.append(arrays)
        outputs = [{"name": "y", "datatype": "FP32", "shape": y.shape}]
        return service_pb2.ModelInferResponse(id=request.id, outputs=outputs, raw_output_contents=[y.tobytes()])


def start_fake(stack, credentials=None, **options):
    """A FakeServer with an `address`, which lasts as long as the ExitStack."""
    fake, server = FakeServer(**options), grpc.server(ThreadPoolExecutor(32), options=[("grpc.so_reuseport", 0)])
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(fake, server)
    port = (
        server.add_secure_port("127.0.0.1:0", credentials) if credentials else server.add_insecure_port("127.0.0.1:0")
    )
    fake.address = f"127.0.0.1:{port}"
    server.start()
    stack.callback(server.stop, None)
    stack.callback(fake.gate.set)
    return fake


@contextlib.contextmanager
def targeting(address, model="m"):
    endpoint = Endpoint(address)
    with endpoint.open_channel() as channel:
        yield Target(endpoint, channel, model)


def load_test(folder, address, *options, model="m"):
    """The finished process, with the JSON that it wrote as `figures`. Later options override earlier ones."""
    path = folder / "figures.json"
    command = [*COMMAND, "--url", address, "--model", model, "--duration", "0.3", "--json", path, *options]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=2 * PATIENCE_SECS)
    assert path.exists(), done.stderr
    done.figures = json.loads(path.read_text())
    return done
