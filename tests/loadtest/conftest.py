import contextlib
import functools
import sys
from types import SimpleNamespace

import pytest
import trustme

from doppio_loadtest import cli
from tests.loadtest.fakes import start_fake
from tests.serving.harness import start_server


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def fake(stack):
    return functools.partial(start_fake, stack)


@pytest.fixture
def doppio_server(stack):
    return functools.partial(start_server, stack)


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """The files of an authority, and of a loopback server and a client that it has signed."""
    folder, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    blobs = {"ca": authority.cert_pem, "other_ca": trustme.CA().cert_pem}
    for role in ("server", "client"):
        issued = authority.issue_cert("127.0.0.1")
        blobs |= {f"{role}_cert": issued.cert_chain_pems[0], f"{role}_key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return SimpleNamespace(**{name: folder / name for name in blobs})


@pytest.fixture
def complaint(monkeypatch, capsys):
    """Runs the command in this process, expects it to refuse in one line, and gives the line."""

    def run(address, *options, load=("--concurrency", "1")):
        arguments = ["doppio-loadtest", "--url", address, "--model", "m", *load, *options]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        with pytest.raises(SystemExit) as exit:
            cli.main()
        output = capsys.readouterr()
        (line,) = output.err.splitlines()
        assert (exit.value.code, output.out) == (1, "")
        return line.removeprefix("doppio-loadtest: error: ")

    return run
