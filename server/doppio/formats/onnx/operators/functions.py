"""Operators that are defined by a body of other operators: the model's own functions, and many of the standard's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from doppio._errors import InvalidInput, Unsupported
from doppio.formats.lowering import Lowerer, Operator
from doppio.formats.onnx import dataflow, tensors
from doppio.formats.onnx.nets import NetReader
from doppio.formats.onnx.operators.dialect import ONNX, VERSIONS, lowers, opset, schema_at
from doppio.formats.scope import Scope
from doppio.graph.net import Net
from doppio.primitives.graph import Value

_PLAIN_KINDS = ("INT", "FLOAT", "STRING", "INTS", "FLOATS", "STRINGS")


def _call(op: Operator, body: Net) -> Sequence[Value | None]:
    scope = Scope(lambda name, hint: None)
    for index, name in enumerate(body.external_inputs):
        if op.has_input(index):
            scope.write(name, op.scope.read(op.definition.inputs[index]))
    opsets = {domain: version for domain, version in body.args.items() if isinstance(version, int)}
    Lowerer(ONNX, body, {**op.lowerer.opsets, **opsets}).lower(body.ops, scope)
    results = map(scope.read, body.external_outputs)
    return [next(results) if name else None for name in op.definition.outputs]


@lowers(dataflow.CALL, domain=dataflow.CALL_DOMAIN)
def _local_function(op: Operator) -> Sequence[Value | None]:
    return _call(op, op.net("body"))


def by_standard_body(op: Operator) -> Sequence[Value | None]:
    """Lowers an operator through the function that the onnx package defines it by."""
    schema = schema_at(op, opset(op))
    function = _standard_body(op, schema)
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
    function.attribute_proto.extend(defaults)
    return _call(op, NetReader().body(function, op.definition))


# The stubs of onnx leave out the part of a schema that concerns functions.
def _standard_body(op: Operator, schema: Any) -> onnx.FunctionProto:
    node = helper.make_node(op.type, op.definition.inputs, op.definition.outputs, domain=schema.domain)
    node.attribute.extend(filter(None, (_attribute(op, each) for each in schema.attributes.values())))
    if schema.has_context_dependent_function:
        types = [_type(op.optional_input(index)).SerializeToString() for index in range(op.input_count)]
        version = schema.context_dependent_function_opset_versions[0]
        try:
            data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (ValueError, RuntimeError, IndexError, onnx.shape_inference.InferenceError) as error:
            raise InvalidInput(str(error)) from None
    elif schema.has_function:
        data = schema.get_function_with_opset_version(schema.function_opset_versions[0])
    else:
        raise Unsupported(f"the operator is not supported in opset {opset(op)}")
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise InvalidInput("the operator is not defined for these attributes and input types")
    return function


def _attribute(op: Operator, declared: Any) -> onnx.AttributeProto | None:
    name, kind = declared.name, declared.type.name
    if not declared.required and not op.has(name):
        return None
    if kind not in _PLAIN_KINDS:
        op.refuse(name)
    getters: Sequence[Any] = (op.integer, op.number, op.text, op.integers, op.numbers, op.strings)
    value = getters[_PLAIN_KINDS.index(kind)](name)
    plain = value.tolist() if isinstance(value, np.ndarray) else value
    return helper.make_attribute(name, plain, attr_type=onnx.AttributeProto.AttributeType.Value(kind))


def _type(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if value.dtype not in tensors.CODES:
        raise InvalidInput(f"expected a tensor, got a {value.dtype}")
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_type_proto(tensors.CODES[value.dtype], shape)


def lower_the_rest_by_their_bodies() -> None:
    for (domain, type), versions in VERSIONS.items():
        newest: Any = versions[-1]
        has_body = newest.has_function or newest.has_context_dependent_function
        if has_body and (domain, type) not in ONNX.schemas and type != "SequenceMap":
            lowers(type, domain=domain)(by_standard_body)
