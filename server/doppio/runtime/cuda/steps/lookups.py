"""Steps that follow indices. The kernels check each one, since it may have been computed on the GPU."""

from __future__ import annotations

import math

from doppio.graph import dtypes
from doppio.primitives.embeddings import DequantizeRows, EmbeddingBag
from doppio.primitives.graph import Value
from doppio.primitives.indexing import Gather, GatherElements
from doppio.runtime.cuda.kernels import Argument, Kernel
from doppio.runtime.cuda.memory import Tensor
from doppio.runtime.cuda.steps.step import Step, bits_of, step
from doppio.runtime.cuda.stream import BLOCK_THREADS, Stream

_POOLINGS = ("sum", "mean", "max")  # as in embedding_bag.cu
_BAG_STARTS = Kernel.of("bag_starts")


def _indices(tensor: Tensor | None) -> Argument:
    return (None, 0, 0) if tensor is None else (tensor, tensor.size, tensor.dtype.numpy.itemsize)


@step(Gather, GatherElements)
def _gather(gather: Gather | GatherElements, x: Value, _: Value) -> Step:
    axis, per_element = gather.axis, isinstance(gather, GatherElements)
    kernel = Kernel.of("gather", T=bits_of(x.dtype), kPerElement=per_element)

    def run(stream: Stream, y: Tensor, x: Tensor, indices: Tensor) -> None:
        picks, inner = indices.shape[axis] if per_element else indices.size, math.prod(x.shape[axis + 1 :])
        bounds = -x.shape[axis] if gather.wraps else 0, x.shape[axis]
        arguments = y, y.size, x, _indices(indices), picks, inner, bounds, stream.faults()
        stream.launch(kernel, max(y.size, indices.size), arguments)

    return Step(run, kernel)


@step(EmbeddingBag)
def _embedding_bag(bag: EmbeddingBag, table: Value, *_: Value | None) -> Step | None:
    if table.dtype.kind != "float" and not bag.bits:
        return None
    dtype = dtypes.float32 if bag.bits or table.dtype is dtypes.float16 else table.dtype
    pooling = _POOLINGS.index(bag.pooling)
    kernel = Kernel.of("embedding_bag", T=dtype, Stored=table.dtype, kBits=bag.bits or 0, kPooling=pooling)

    def run(
        stream: Stream, y: Tensor, table: Tensor, indices: Tensor | None, lengths: Tensor, weights: Tensor | None
    ) -> None:
        starts, total = stream.empty(dtypes.int64, (lengths.size + 1,)), (indices or table).shape[0]
        faults = stream.faults()
        stream.launch(_BAG_STARTS, BLOCK_THREADS, starts, _indices(lengths), total, indices is not None, faults)
        arguments = y, y.size, y.shape[1], (table, table.shape), _indices(indices), starts, weights, faults
        stream.launch(kernel, max(y.size, indices.size if indices else 0), arguments)

    return Step(run, _BAG_STARTS, kernel)


@step(DequantizeRows)
def _dequantize_rows(dequantize: DequantizeRows, _: Value) -> Step:
    kernel = Kernel.of("dequantize_rows", kBits=dequantize.bits)

    def run(stream: Stream, y: Tensor, table: Tensor) -> None:
        stream.launch(kernel, y.size, y, y.size, y.shape[1], (table, table.shape))

    return Step(run, kernel)
