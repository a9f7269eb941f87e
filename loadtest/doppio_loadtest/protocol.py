"""The wire protocol's messages, and how to reach a server."""

import functools
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from doppio_loadtest.errors import LoadTestError

_SERVICE = "inference.GRPCInferenceService"
_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,  # a proxy from the environment would be measured unawares
    "grpc.enable_retries": 0,  # a retry would hide a failure
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 250,  # or the client would outlast an outage by up to two minutes
}


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    """A private one, because tritonclient claims the same names in the default pool."""
    path = Path(str(metadata.distribution("doppio").locate_file("doppio_loadtest/inference.binpb")))
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file:
        # Other servers put other maps at the number of `properties`, and their values need not be text.
        for entry in (nested for each in file.message_type for nested in each.nested_type):
            if entry.name == "PropertiesEntry":
                entry.field[1].type = descriptor_pb2.FieldDescriptorProto.TYPE_BYTES
        pool.Add(file)
    return pool


@functools.cache
def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"inference.{name}"))


def method(name: str) -> str:
    return f"/{_SERVICE}/{name}"


class Failure(NamedTuple):
    kind: str  # the name of a gRPC status code, or one of those below
    message: str

    @staticmethod
    def of(error: Any) -> "Failure":
        """From a gRPC call that has ended."""
        return Failure(error.code().name, error.details() or "")


TIMED_OUT = grpc.StatusCode.DEADLINE_EXCEEDED.name
STREAM_ERROR = "STREAM_ERROR"  # an error on a stream carries no code
WRONG_ANSWER = "WRONG_ANSWER"


@dataclass(frozen=True)
class Tls:
    """In PEM. Without `authorities`, gRPC's own are trusted."""

    authorities: bytes | None = None
    key: bytes | None = None
    certificate: bytes | None = None


@dataclass(frozen=True)
class Endpoint:
    address: str
    tls: Tls | None = None
    headers: tuple[tuple[str, str], ...] = ()
    timeout_secs: float = 30

    def __post_init__(self) -> None:
        parts = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})", self.address, re.ASCII)
        if not parts or not 0 < int(parts[2]) < 65536:
            raise LoadTestError(f"expected the server as HOST:PORT, got {self.address!r}")
        for name, value in self.headers:
            if not re.fullmatch(r"[0-9a-z_.-]+", name) or name.endswith("-bin"):
                raise LoadTestError(f"{name!r} cannot be the name of a text header")
            if not re.fullmatch(r"[ -~]*", value):
                raise LoadTestError(f"header '{name}': expected one line of printable ASCII")

    def open_channel(self) -> grpc.Channel:
        target, options = f"dns:///{self.address}", list(_CHANNEL_OPTIONS.items())
        if self.tls is None:
            return grpc.insecure_channel(target, options)
        credentials = grpc.ssl_channel_credentials(self.tls.authorities, self.tls.key, self.tls.certificate)
        return grpc.secure_channel(target, credentials, options)
