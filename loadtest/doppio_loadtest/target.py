"""The model under test: what its server says of it, outside the measured load."""

from __future__ import annotations

import re
from dataclasses import astuple, dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from doppio_loadtest.errors import LoadTestError
from doppio_loadtest.protocol import TIMED_OUT, Endpoint, Failure, message, method

_CONTROL_TIMEOUT_SECS = 10


@dataclass(frozen=True)
class InputSpec:
    name: str
    datatype: str
    shape: tuple[int, ...]  # -1 marks a size that varies


@dataclass(frozen=True)
class ServerCounts:
    """The server's own statistics, summed over the requests of all its clients."""

    successes: int = 0
    failures: int = 0
    rows: int = 0
    executions: int = 0
    queue_ns: int = 0
    compute_ns: int = 0

    def __sub__(self, earlier: ServerCounts) -> ServerCounts:
        return ServerCounts(*(a - b for a, b in zip(astuple(self), astuple(earlier), strict=True)))


class Target:
    """Raises LoadTestError unless the server answers and has the model."""

    def __init__(self, endpoint: Endpoint, channel: grpc.Channel, model: str, version: str = "") -> None:
        self.endpoint, self.model, self.version = endpoint, model, version
        self.probes = 0
        self._channel = channel
        described = self._call("ModelMetadata", name=model, version=version)
        if isinstance(described, Failure):
            raise LoadTestError(self._explain(described))
        self.inputs = [InputSpec(each.name, each.datatype, tuple(each.shape)) for each in described.inputs]
        self.properties: dict[str, bytes] = dict(described.properties)

        server = self._call("ServerMetadata")
        known = not isinstance(server, Failure)
        self.server_name = f"{server.name} {server.version}".strip() if known else ""
        self._has_statistics = known and "statistics" in server.extensions

    def probe(self, request: bytes) -> Failure | None:
        """Sends one inference request."""
        self.probes += 1
        answer = self._send("ModelInfer", request, self.endpoint.timeout_secs)
        return answer if isinstance(answer, Failure) else None

    def counts(self) -> ServerCounts | None:
        """None if the server keeps no statistics, or does not give them now."""
        if not self._has_statistics:
            return None
        answer = self._call("ModelStatistics", name=self.model, version=self.version)
        if isinstance(answer, Failure) or not answer.model_stats:
            return None
        return ServerCounts(*map(sum, zip(*map(_counts_of, answer.model_stats), strict=True)))

    def _send(self, name: str, request: bytes, timeout_secs: float) -> bytes | Failure:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(method(name))
        try:
            return call(request, timeout_secs, self.endpoint.headers)
        except grpc.RpcError as error:
            return Failure.of(error)

    def _call(self, name: str, /, **fields: str) -> Any:
        answer = self._send(name, message(f"{name}Request")(**fields).SerializeToString(), _CONTROL_TIMEOUT_SECS)
        try:
            return answer if isinstance(answer, Failure) else message(f"{name}Response").FromString(answer)
        except DecodeError:
            return Failure("UNIMPLEMENTED", f"its answer is not a {name}Response")

    def _explain(self, failure: Failure) -> str:
        address = self.endpoint.address
        match failure.kind:
            case "UNAVAILABLE" if re.search("failed to connect|resolv|dns|socket closed", failure.message, re.I):
                return f"cannot reach {address}: {self._cause(failure.message)}"
            case "UNAUTHENTICATED" | "PERMISSION_DENIED":
                return f"{address} refused access ({failure.message}); see --token-file and --header"
            case "UNIMPLEMENTED":
                return f"{address} does not speak the Open Inference Protocol: {failure.message}"
            case kind if kind == TIMED_OUT:
                return f"cannot reach {address}: no answer in {_CONTROL_TIMEOUT_SECS} s"
        verdict = "has no model" if failure.kind == "NOT_FOUND" else "cannot describe model"
        return f"{address} {verdict} '{self.model}': {failure.message}"

    def _cause(self, details: str) -> str:
        """gRPC's messages bury it among addresses and codes."""
        if found := re.search("connection refused|no route to host|network is unreachable", details, re.I):
            return found[0].lower()
        if re.search("resolv|dns", details, re.I):
            return "the host name is unknown"
        cause = re.sub(r".*last error: \w+: \S+ ", "", details)
        if self.endpoint.tls:
            return f"{cause}; does it use TLS, and are the certificates right?"
        return f"{cause}; is this its gRPC port, and does it need --tls?"


def _counts_of(version: Any) -> tuple[int, ...]:
    times = version.inference_stats
    compute_ns = times.compute_input.ns + times.compute_infer.ns + times.compute_output.ns
    runs = version.inference_count, version.execution_count
    return times.success.count, times.fail.count, *runs, times.queue.ns, compute_ns
