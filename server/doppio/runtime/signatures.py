"""Works out what a model should be fed, where its files do not say.

The first operator to read an input usually tells its type and rank. Where that guess makes a later operator fail, other
types and ranks are tried for the inputs behind that operator, and one that gets further is kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from doppio._errors import InvalidInput
from doppio.formats.model import InputDeclaration
from doppio.formats.scope import Hint
from doppio.graph import dtypes
from doppio.graph.net import Net
from doppio.runtime.program import Program
from doppio.runtime.tracing import FeedType, Trace, known_feeds, narrowed

_DEFAULT_RANK = 2
_LIKELY_RANKS = (1, 2, 3, 4, 5, 0, 6)
_LIKELY_DTYPES = (
    dtypes.int64,
    dtypes.int32,
    dtypes.float32,
    dtypes.bool_,
    dtypes.float64,
    dtypes.float16,
    dtypes.uint8,
    dtypes.string,
    dtypes.int8,
    dtypes.int16,
    dtypes.uint16,
)
_MAX_SUSPECTS = 4
_OPENING_OPS = 50


def guess_feed(declaration: InputDeclaration, hint: Hint) -> FeedType:
    dtype = declaration.dtype or hint.dtype or dtypes.float32
    if declaration.pattern is not None:
        return FeedType(dtype, declaration.pattern)
    example = declaration.example_shape
    example_rank = None if example is None or (example == (1,) and hint.usual_rank) else len(example)
    rank = next(rank for rank in (hint.rank, example_rank, hint.usual_rank, _DEFAULT_RANK) if rank is not None)
    return FeedType(dtype, (-1,) * rank)


def infer_signature(program: Program) -> Trace:
    """The trace that got furthest. If it has `feeds_to_pin`, only a request can tell whether the net is sound."""
    declarations = {declaration.name: declaration for declaration in program.inputs}

    def guess(name: str, hint: Hint) -> FeedType:
        return guess_feed(declarations[name], hint)

    chosen = known_feeds(program)
    if len(program.predict.ops) > 10 * _OPENING_OPS:
        # Most required sizes show in the first layers. Knowing them in advance saves tracing a long net twice.
        opening = replace(program, predict=Net(ops=program.predict.ops[:_OPENING_OPS]), outputs=[], state=[])
        required = Trace(opening, chosen, guess).required_sizes()
        if required and (best := Trace(program, chosen | required, guess)).error is None:
            return narrowed(program, best, guess)
    best = Trace(program, chosen, guess)
    while best.error is not None:
        for change in _changes(best, declarations):
            trial = Trace(program, chosen | change, guess)
            if trial.error is None or trial.lowerer.progress > best.lowerer.progress:
                chosen, best = chosen | change, trial
                break
        else:
            return best
    return narrowed(program, best, guess)


def _changes(trace: Trace, declarations: Mapping[str, InputDeclaration]) -> Iterator[dict[str, FeedType]]:
    signature = trace.signature
    shapes, values = trace.feeds_to_pin()
    examples = {name: declarations[name].example_shape for name in shapes if name in declarations}
    pins = {
        name: FeedType(signature[name].dtype, example, shape_pinned=True)
        for name, example in examples.items()
        if example is not None and signature[name].fits(example)
    }
    if pins:
        yield pins
    if shapes or values:
        return

    suspects = [name for name in trace.suspects() if name in declarations]
    groups = [[name] for name in suspects[:_MAX_SUSPECTS]] + [suspects] * (len(suspects) > 1)
    for dtype in _LIKELY_DTYPES if isinstance(trace.error, InvalidInput) else ():
        for group in groups:
            names = [name for name in group if declarations[name].dtype is None and signature[name].dtype is not dtype]
            if names:
                yield {name: FeedType(dtype, signature[name].shape) for name in names}
    for rank in _LIKELY_RANKS:
        for group in groups:
            names = [name for name in group if declarations[name].shape is None and len(signature[name].shape) != rank]
            if names:
                yield {name: FeedType(signature[name].dtype, (-1,) * rank) for name in names}
