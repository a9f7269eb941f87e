"""Rewrites the tables of operators.md, each between a pair of comments that name its dialect."""

import re
from collections import defaultdict
from pathlib import Path

from doppio.formats.caffe2.operators import CAFFE2
from doppio.formats.onnx.operators import ONNX

PAGE = Path(__file__).with_name("operators.md")
DIALECTS = {"caffe2": CAFFE2, "onnx": ONNX}


def table(dialect):
    """A row for each module of lowerings."""
    families = defaultdict(list)
    for key, schema in sorted(dialect.schemas.items()):
        family = schema.lower.__module__.rpartition(".")[2].replace("_", " ").capitalize()
        families[family].append(".".join(filter(None, key)))
    rows = [f"| {family} | {', '.join(types)} |" for family, types in sorted(families.items())]
    return "\n".join([f"{len(dialect.schemas)} operator types:", "", "| Family | Operators |", "|---|---|", *rows])


def current_page():
    page = PAGE.read_text()
    for name, dialect in DIALECTS.items():
        begin, end = f"<!-- {name}: written by `make docs` -->", f"<!-- {name}: end -->"
        page, count = re.subn(f"{begin}.*{end}", f"{begin}\n{table(dialect)}\n{end}", page, flags=re.DOTALL)
        if count != 1:
            raise SystemExit(f"{PAGE} lacks the comments {begin} and {end}")
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
