"""`doppio serve` on free ports, for as long as a benchmark needs it."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figures import BenchmarkError


@dataclass(frozen=True)
class Server:
    address: str
    pid: int

    def resident_bytes(self) -> int:
        rollup = Path(f"/proc/{self.pid}/smaps_rollup").read_text()
        return int(rollup.split("Rss:", 1)[1].split()[0]) << 10


@contextlib.contextmanager
def serving(path: Path, *, workers: int | None = None) -> Iterator[Server]:
    options = ["--grpc-port", "0", "--metrics-port", "0", *(["--workers", str(workers)] if workers else [])]
    command = [sys.executable, "-m", "doppio", "serve", str(path), *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            announcement = process.stderr.readline()
            if not (found := re.search(r"(\S+) \(gRPC\)", announcement)):
                raise BenchmarkError(f"the server did not start: {announcement}")
            yield Server(found[1], process.pid)
        finally:
            process.terminate()
