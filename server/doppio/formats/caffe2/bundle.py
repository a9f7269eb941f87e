"""A predictor bundle exactly as its file has it, and the `Model` that it stands for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from doppio.formats.caffe2 import value_info
from doppio.formats.model import InputDeclaration, Model
from doppio.graph.dtypes import Array
from doppio.graph.net import Net, Op

PLATFORM = "caffe2_netdef"
DB_READER = "!!PREDICTOR_DBREADER"  # the blob through which the global init net reads the bundle's own file
VALUE_INFO_KEY = "doppio.value_info"  # application info that carries a pair's value_info.json through conversion


@dataclass(eq=False)
class Bundle:
    global_init: Net  # begins with the Load of the parameters
    predict_init: Net  # begins with a placeholder for each input and then each output
    predict: Net
    inputs: list[str]
    outputs: list[str]
    parameter_names: list[str]
    name: str = ""  # a suffix of every key in the table of contents
    application_info: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, Array] = field(default_factory=dict)
    # The rest has no bearing on inference and is only written back.
    other_fields: bytes = b""  # of the MetaNetDef: model info, plans, other models
    other_tensor_fields: dict[str, bytes] = field(default_factory=dict)  # of each parameter: the device it was on
    other_records: list[tuple[bytes, bytes]] = field(default_factory=list)

    def loads(self) -> list[Op]:
        """The leading operators of the global init net, which bring in the parameters."""
        return list(takewhile(_loads_parameters, self.global_init.ops))

    def placeholders(self) -> list[Op]:
        """The leading operators of the predict init net, which only make the inputs and outputs exist."""
        pairs = zip(self.predict_init.ops, self.inputs + self.outputs, strict=False)
        return [op for op, _ in takewhile(lambda pair: _is_placeholder(*pair), pairs)]

    def to_model(self, name: str) -> Model:
        placeholders = self.placeholders()
        declared = {op.outputs[0]: InputDeclaration(op.outputs[0], example_shape=_shape(op)) for op in placeholders}
        if VALUE_INFO_KEY in self.application_info:
            declared |= value_info.parse(self.application_info[VALUE_INFO_KEY])
        return Model(
            name=name,
            platform=PLATFORM,
            parameters=self.parameters,
            global_init=replace(self.global_init, ops=self.global_init.ops[len(self.loads()) :]),
            predict_init=self.predict_init,
            predict=self.predict,
            inputs=[declared.get(blob, InputDeclaration(blob)) for blob in dict.fromkeys(self.inputs)],
            outputs=list(dict.fromkeys(self.outputs)),
            placeholder_count=len(placeholders),
        )


def _loads_parameters(op: Op) -> bool:
    return op.type == "Load" and op.inputs == [DB_READER] and op.args.keys() <= {"keep_device"}


def _is_placeholder(op: Op, blob: str) -> bool:
    value = op.args.get("value")
    return (
        (op.type, op.inputs, op.outputs) == ("ConstantFill", [], [blob])
        and op.args.keys() <= {"shape", "value"}
        and isinstance(value, float)
        and value == 0
    )


def _shape(placeholder: Op) -> tuple[int, ...] | None:
    shape = placeholder.args.get("shape")
    if isinstance(shape, np.ndarray) and shape.dtype == np.int64 and shape.min(initial=0) >= 0:
        return tuple(shape.tolist())
    return () if isinstance(shape, list) and not shape else None
