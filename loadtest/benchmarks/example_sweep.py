"""`make loadtest`: serves the example, sweeps it from idle to saturation, and writes the report into a folder."""

import subprocess
import sys
from pathlib import Path

import doppio
from benchmarks.servers import serving


def main(folder: Path, options: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    files = {"--json": "results.json", "--report": "report.html", "--plot": "plot.svg"}
    with serving(doppio.examples.DIGITS) as server:
        command = [sys.executable, "-m", "doppio_loadtest", "--url", server.address, "--model", "digits"]
        if not any(option.startswith(("--rate", "--search-p99")) for option in options):
            command += ["--concurrency", "1,2,4,8,16,32"]
        command += ["--duration", "3", "--warmup", "0.5", "--max-error-rate", "0"]
        command += [f"{option}={folder / name}" for option, name in files.items()]
        status = subprocess.call([*command, *options])
    if status == 0:
        print(f"The report is {folder / files['--report']}")
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
