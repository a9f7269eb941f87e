"""NVRTC's interface over the host's C++ compiler. An image is the path of a library, cached under build/."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

_HERE = Path(__file__).parent
_CACHE = _HERE.parents[1] / "build" / "stand-in"

SANITIZED = hasattr(ctypes.CDLL(None), "__asan_init")  # its runtime has to be preloaded into Python
_FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-ffp-contract=off"]
_FLAGS += ["-Wall", "-Wno-bool-compare", "-Wno-unknown-pragmas", "-Werror"]
_FLAGS += ["-g1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"] * SANITIZED


class NVRTCError(RuntimeError):
    pass


@dataclass
class _Program:
    source: str
    headers: dict[str, bytes]
    library: Path | None = None
    log: str = ""


def _build(source, headers, *flags):
    files = {"main.cc": source.encode(), "shim.h": (_HERE / "shim.h").read_bytes(), **headers}
    library = _CACHE / f"{hashlib.sha256(repr((files, _FLAGS, flags)).encode()).hexdigest()[:32]}.so"
    if not library.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            command = [os.environ.get("CXX", "c++"), *_FLAGS, "main.cc", *flags, "-o", "built.so"]
            subprocess.run(command, cwd=folder, env=os.environ | {"LD_PRELOAD": ""}, check=True, capture_output=True)
            Path(folder, "built.so").replace(library)
    return library


_loading = threading.Lock()


@functools.cache
def _load_shim():
    ctypes.CDLL(_build((_HERE / "shim.cc").read_text(), {}), ctypes.RTLD_GLOBAL)


def load(image):
    """Its functions keep the GIL, so only one kernel runs at a time."""
    with _loading:
        _load_shim()
    return ctypes.PyDLL(image.decode())


class Nvrtc:
    NVRTCError = NVRTCError

    def getVersion(self):
        return 12, 0

    def getSupportedArchs(self):
        return 80, 90

    def createProgram(self, src, name, headers, include_names):
        return _Program(src, {name.decode(): header for name, header in zip(include_names, headers, strict=True)})

    def compileProgram(self, prog, options):
        (name,) = re.findall(r'#include "(\w+)\.cu"', prog.source)
        source = f'#include "shim.h"\n{prog.source}\nSHIM_EXPORT_KERNEL({name})\n'
        try:
            prog.library = _build(source, prog.headers, "-Wl,-Bsymbolic", "-nodefaultlibs", "-lm", "-lgcc")
        except subprocess.CalledProcessError as error:
            prog.log = error.stderr.decode()
            raise NVRTCError from None

    def getCUBIN(self, prog):
        return bytes(prog.library)

    def getProgramLog(self, prog):
        return prog.log

    def destroyProgram(self, prog):
        pass
