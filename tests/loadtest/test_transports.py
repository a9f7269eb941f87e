import queue

import numpy as np
import pytest

from doppio_loadtest import tensors
from doppio_loadtest.protocol import Endpoint, Failure, message
from doppio_loadtest.transports import Streaming, Unary
from tests.loadtest.fakes import Refusal
from tests.serving.harness import PATIENCE_SECS, wait_until


def refusing_negatives(arrays):
    if arrays["x"].item() < 0:
        raise Refusal(f"no {arrays['x'].item():g}")
    return arrays["x"]


class Sender:
    def __init__(self, stack, server, kind, *options, timeout_secs=PATIENCE_SECS):
        endpoint = Endpoint(server.address, timeout_secs=timeout_secs)
        self.transport = kind(endpoint, stack.enter_context(endpoint.open_channel()), *options)
        self.answers = queue.SimpleQueue()

    def send(self, *numbers):
        for number in numbers:
            request = tensors.encode_request("m", "", {"x": np.float32([number])})
            self.transport.send(request, lambda answer, number=number: self.answers.put((number, answer)))

    def receive(self, count):
        """By what was sent, the number that came back or the failure."""
        return {
            number: value_of(each) for number, each in (self.answers.get(timeout=PATIENCE_SECS) for _ in range(count))
        }


def value_of(answer):
    if isinstance(answer, Failure):
        return tuple(answer)
    response = message("ModelInferResponse").FromString(answer) if isinstance(answer, bytes) else answer
    return tensors.decode_output(response, 0).item()


@pytest.mark.parametrize(("kind", "code"), [(Unary, "INVALID_ARGUMENT"), (Streaming, "STREAM_ERROR")])
def test_sending_never_waits_and_each_request_gets_its_own_answer(stack, fake, kind, code):
    server = fake(compute=refusing_negatives)
    server.gate.clear()
    sender = Sender(stack, server, kind)
    sender.send(1, -2, 3, -4, 5)
    assert sender.answers.empty()
    server.gate.set()
    assert sender.receive(5) == {1: 1, -2: (code, "no -2"), 3: 3, -4: (code, "no -4"), 5: 5}


def test_a_call_to_a_stalled_server_times_out(stack, fake):
    server = fake()
    server.gate.clear()
    sender = Sender(stack, server, Unary, timeout_secs=0.05)
    sender.send(1)
    assert sender.receive(1)[1][0] == "DEADLINE_EXCEEDED"


def test_a_late_answer_on_a_stream_is_not_taken_for_that_of_the_next_request(stack, fake):
    server, time = fake(compute=refusing_negatives), [0]
    server.gate.clear()
    sender = Sender(stack, server, Streaming, lambda: time[0], timeout_secs=10)
    sender.send(-1)
    wait_until(lambda: server.arrived)
    time[0] = 5
    sender.send(2)
    time[0] = 11
    sender.transport.expire()
    assert sender.receive(1) == {-1: ("DEADLINE_EXCEEDED", "Deadline Exceeded")}
    server.gate.set()
    assert sender.receive(1) == {2: 2}


def test_a_broken_stream_fails_its_requests_and_is_opened_again(stack, fake):
    server = fake()
    server.gate.clear()
    sender = Sender(stack, server, Streaming)
    sender.send(1, 2)
    wait_until(lambda: server.arrived)
    server.streams[0].cancel()
    assert [failure[0] for failure in sender.receive(2).values()] == ["CANCELLED"] * 2
    server.gate.set()
    sender.send(3)
    assert (sender.receive(1), len(server.streams)) == ({3: 6}, 2)
