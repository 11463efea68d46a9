"""Writes a first corpus for each fuzz target under the folder that it is given."""

import json
import re
import sys
from pathlib import Path

CASES = Path(__file__).parent.parent / "tests/data/notation.jsonl"

# By rank, the first letters that give a name such an array in notation.cpp.
FLOAT_LETTERS = "rxMQ"
INTEGER_LETTERS = "spPQ"

DESCRIPTIONS = [
    "'<f8'",
    "'>c8'",
    "'|b1'",
    "'<V2'",
    "[('a', '<i2'), ('', '|V2'), (('title', 'b'), '>f4', (2,))]",
    "[('tag', '|u1'), ('in', [('μ', '>i2')], (2,))]",
]


def notation_seeds():
    for line in CASES.read_text().splitlines():
        case = json.loads(line)
        text = case["expr"]
        for name, value in case["inputs"].items():
            if isinstance(value, dict) and "shape" in value:
                letters = INTEGER_LETTERS if "int" in value.get("dtype", "") else FLOAT_LETTERS
                text = re.sub(rf"\b{name}\b", letters[min(len(value["shape"]), 3)] + name, text)
        yield text.encode()


def npy_seeds():
    for description in DESCRIPTIONS:
        for version, fortran, shape in [(1, False, (2, 3)), (2, True, (2, 3)), (3, False, ()), (1, False, (0, 3))]:
            header = f"{{'descr': {description}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
            length = len(header).to_bytes(2 if version == 1 else 4, "little")
            yield b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(range(72))


for target, seeds in [("notation", notation_seeds()), ("npy", npy_seeds())]:
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
