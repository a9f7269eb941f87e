"""The gRPC front door, on grpcio's threaded server: inference, standard health and reflection. It only translates."""

import functools
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from doppio import _errors, _native
from doppio.serving.addresses import Address, cannot_listen, resolve_free
from doppio.serving.service import SERVICE, InferenceService

_log = logging.getLogger(__name__)

_Handler = Callable[[bytes, grpc.ServicerContext], bytes]

_STATUS_CODES = {
    _errors.InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    _errors.NotFound: grpc.StatusCode.NOT_FOUND,
    _errors.Unsupported: grpc.StatusCode.UNIMPLEMENTED,
    _errors.LimitExceeded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    _errors.Cancelled: grpc.StatusCode.CANCELLED,
    _errors.DeadlineExceeded: grpc.StatusCode.DEADLINE_EXCEEDED,
    _errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
}

# A client drops a status whose text passes 8 KiB, and percent-encoding can triple its length.
_MAX_DETAILS_BYTES = 2000

# Threads for calls that wait for no worker: those being received or refused, and control calls. They start on demand.
_SPARE_THREADS = 256

# A pause between requests that shows gRPC's backlog to be empty.
_LULL_SECS = 0.2

_OPTIONS = {
    "grpc.so_reuseport": 0,  # or a second server would silently share the port
    "grpc.max_receive_message_length": _native.MAX_MESSAGE_BYTES,
    # gRPC's own backlog sheds a burst as CANCELLED from 1,000 calls on. Let them reach the queue and its refusal.
    "grpc.server.max_pending_requests": 50_000,
    "grpc.server.max_pending_requests_hard_limit": 100_000,
    # By default a client that sends keepalive pings, as those behind load balancers must, is disconnected.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_ping_strikes": 0,
}


class GrpcTransport:
    """Holds its port from construction, and answers from `start` until `close`."""

    def __init__(self, service: InferenceService, address: Address, max_admitted: int) -> None:
        """Each of the `max_admitted` requests that queues and workers can hold keeps a handler thread waiting."""
        self._service = service
        self._last_request_at = -math.inf
        # An executor queues without bound when it runs out of threads, which would hide our queue and stall health
        # checks. So inference has more threads than it can block, and neither it nor a stream shares a pool.
        self._server = grpc.server(ThreadPoolExecutor(_SPARE_THREADS, "control"), options=list(_OPTIONS.items()))
        self._add_inference(ThreadPoolExecutor(max_admitted + _SPARE_THREADS, "infer"))
        self._add_reflection(ThreadPoolExecutor(_SPARE_THREADS, "stream"))
        self._health = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)

        resolved = resolve_free(address, "gRPC")
        try:
            self.address = Address(resolved.host, self._server.add_insecure_port(str(resolved)))
        except RuntimeError as error:
            raise cannot_listen(address, "gRPC", error) from None

    def start(self) -> None:
        self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        self._server.start()

    def report_not_serving(self) -> None:
        self._health.enter_graceful_shutdown()

    def wait_for_lull(self, timeout_secs: float) -> None:
        """Call before `close`, at which gRPC ends the calls in its backlog as CANCELLED, a status nobody retries."""
        deadline = time.monotonic() + timeout_secs
        while (remaining_secs := min(self._last_request_at + _LULL_SECS, deadline) - time.monotonic()) > 0:
            time.sleep(remaining_secs)

    def close(self, grace_secs: float) -> None:
        """Calls still open after `grace_secs` are cancelled."""
        self._server.stop(grace_secs).wait()

    def _add_inference(self, threads: ThreadPoolExecutor) -> None:
        def infer(request: bytes, context: grpc.ServicerContext) -> bytes:
            self._last_request_at = time.monotonic()
            try:
                call = self._service.infer(request, context.time_remaining())
                if not context.add_callback(call.cancel):  # it fires however the call ends, by deadline too
                    call.cancel()
                return call.run()
            except _errors.Error as error:
                _abort(context, error)

        handlers = {name: _control_handler(method) for name, method in self._service.control_methods().items()}
        handlers["ModelInfer"] = _on_pool(threads, infer)
        self._server.add_registered_method_handlers(
            SERVICE.full_name, {name: grpc.unary_unary_rpc_method_handler(each) for name, each in handlers.items()}
        )

    def _add_reflection(self, threads: ThreadPoolExecutor) -> None:
        pool = descriptor_pool.DescriptorPool()
        for file in (SERVICE.file, health_pb2.DESCRIPTOR, reflection_pb2.DESCRIPTOR):
            pool.AddSerializedFile(file.serialized_pb)
        names = [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        handler = grpc.stream_stream_rpc_method_handler(
            _on_pool(threads, reflection.ReflectionServicer(names, pool).ServerReflectionInfo),
            reflection_pb2.ServerReflectionRequest.FromString,
            reflection_pb2.ServerReflectionResponse.SerializeToString,
        )
        self._server.add_registered_method_handlers(reflection.SERVICE_NAME, {"ServerReflectionInfo": handler})


def _on_pool(threads: ThreadPoolExecutor, handler: Callable[..., Any]) -> Any:
    pooled: Any = functools.partial(handler)
    pooled.experimental_thread_pool = threads
    return pooled


def _control_handler(method: Callable[[bytes], bytes]) -> _Handler:
    def handle(request: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            return method(request)
        except _errors.Error as error:
            _abort(context, error)

    return handle


def _abort(context: grpc.ServicerContext, error: _errors.Error) -> NoReturn:
    code = _STATUS_CODES.get(type(error), grpc.StatusCode.INTERNAL)
    details = str(error).encode()[:_MAX_DETAILS_BYTES].decode(errors="ignore")
    if code is grpc.StatusCode.INTERNAL:
        _log.error("a request failed inside the server: %r", details)
    context.abort(code, details)
