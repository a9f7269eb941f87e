"""Where a tensor lives and an operator runs."""

from __future__ import annotations

import re
from typing import NamedTuple

from doppio._errors import Unsupported
from doppio.graph.net import DeviceOption

_CUDA_DEVICE_TYPE = 1


class Device(NamedTuple):
    gpu: int | None = None  # its CUDA ordinal; None for the CPU

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @staticmethod
    def named(name: object) -> Device:
        match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", name) if isinstance(name, str) else None
        if match is None:
            raise Unsupported(f"device {name!r} is not supported; expected 'cpu', 'cuda' or 'cuda:N'")
        return CPU if name == "cpu" else Device(int(match[1] or 0))

    @staticmethod
    def of(option: DeviceOption | None) -> Device:
        """Caffe2's other device types, such as MKL-DNN, count as the CPU."""
        return Device(option.device_id or 0) if option and option.device_type == _CUDA_DEVICE_TYPE else CPU


CPU = Device()
