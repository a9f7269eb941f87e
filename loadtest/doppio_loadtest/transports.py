"""The two ways to send a request: as a call of its own, or on a stream. Neither waits for the answer."""

from __future__ import annotations

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import grpc
from google.protobuf.message import DecodeError

from doppio_loadtest.protocol import STREAM_ERROR, TIMED_OUT, WRONG_ANSWER, Endpoint, Failure, message, method

# Takes a Failure, or a ModelInferResponse, which may still be serialised.
OnAnswer: TypeAlias = Callable[[Any], None]


class Transport(Protocol):
    def send(self, request: bytes, on_answer: OnAnswer) -> None:
        """Thread-safe. `on_answer` is called exactly once, on any thread, perhaps before this returns."""

    def expire(self) -> None:
        """Call now and then, so that overdue requests time out."""


class Unary:
    def __init__(self, endpoint: Endpoint, channel: grpc.Channel) -> None:
        self._endpoint = endpoint
        self._call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method("ModelInfer"))

    def send(self, request: bytes, on_answer: OnAnswer) -> None:
        def finished(call: Any) -> None:
            on_answer(call.result() if call.code() is grpc.StatusCode.OK else Failure.of(call))

        self._call.future(request, self._endpoint.timeout_secs, self._endpoint.headers).add_done_callback(finished)

    def expire(self) -> None:
        """gRPC keeps the deadline of each call."""


class Streaming:
    """One stream at a time. If it ends, its requests fail, and the next request opens another."""

    def __init__(self, endpoint: Endpoint, channel: grpc.Channel, now: Callable[[], float] = time.monotonic) -> None:
        self._endpoint, self._channel, self._now = endpoint, channel, now
        self._stream: _Stream | None = None
        self._lock = threading.Lock()

    def send(self, request: bytes, on_answer: OnAnswer) -> None:
        pending = _Pending(request, on_answer, self._now() + self._endpoint.timeout_secs)
        with self._lock:
            if self._stream is None or not self._stream.add(pending):
                self._stream = _Stream(self._endpoint, self._channel, pending)

    def expire(self) -> None:
        if stream := self._stream:
            stream.expire(self._now())


class _Pending(NamedTuple):
    request: bytes
    on_answer: OnAnswer
    deadline: float


class _Stream:
    def __init__(self, endpoint: Endpoint, channel: grpc.Channel, first: _Pending) -> None:
        self._lock = threading.Lock()  # guards the four below
        self._ids = map(str, itertools.count())
        self._open = True
        self._pending: dict[str, _Pending] = {}  # by id, oldest first
        self._written: dict[str, None] = {}  # what the server has yet to answer, even if it has timed out
        self._outbox: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.add(first)
        call: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(method("ModelStreamInfer"))
        responses = call(self._requests(), metadata=endpoint.headers)
        threading.Thread(target=self._read, args=[responses], daemon=True).start()

    def add(self, pending: _Pending) -> bool:
        """False if the stream has ended."""
        with self._lock:
            if self._open:
                request_id = next(self._ids)
                self._pending[request_id] = pending
                self._outbox.put(request_id)
            return self._open

    def expire(self, now: float) -> None:
        with self._lock:
            ids = list(itertools.takewhile(lambda each: self._pending[each].deadline <= now, self._pending))
            overdue = [self._pending.pop(each) for each in ids]
        for pending in overdue:
            pending.on_answer(Failure(TIMED_OUT, "Deadline Exceeded"))

    def _requests(self) -> Iterator[bytes]:
        while (request_id := self._outbox.get()) is not None:
            with self._lock:
                if (pending := self._pending.get(request_id)) is None:
                    continue
                self._written[request_id] = None
            # Serialised messages merge when they are joined, so the tensors need not be serialised again.
            yield pending.request + message("ModelInferRequest")(id=request_id).SerializeToString()

    def _read(self, responses: Any) -> None:
        failure = Failure(STREAM_ERROR, "the server ended the stream")
        try:
            for serialised in responses:
                self._answer(message("ModelStreamInferResponse").FromString(serialised))
        except grpc.RpcError as error:
            failure = Failure.of(error)
        except DecodeError:
            failure = Failure(WRONG_ANSWER, "the response is not a ModelStreamInferResponse")
            responses.cancel()
        with self._lock:
            self._open = False
            unanswered, self._pending = self._pending, {}
        self._outbox.put(None)
        for pending in unanswered.values():
            pending.on_answer(failure)

    def _answer(self, response: Any) -> None:
        with self._lock:
            # Triton leaves the id out of some errors. It answers in order, so such an answer is to the oldest request.
            request_id = response.infer_response.id or next(iter(self._written), "")
            self._written.pop(request_id, None)
            pending = self._pending.pop(request_id, None)
        if pending:
            error = response.error_message
            pending.on_answer(Failure(STREAM_ERROR, error) if error else response.infer_response)
