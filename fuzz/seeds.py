"""Writes a first corpus for each fuzz target under the folder that it is given."""

import io
import json
import re
import struct
import sys
import zipfile
import zlib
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
    "[('a', ('<f4', (2,))), ('b', ('|u1', {}), 2)]",
    "[('tag', '|u1'), ('in', [('μ', '>i2')], (2,))]",
]

# What those cases lack. Their names have the right letters already.
PROGRAMS = [
    "y[i] := x[i] // 2 if not x[i] < 0 and b[i] else max(x[i], 1_0, 0xF)",
    "y[i,j] := where(rand(c, i, j) < 0.5, gelu(A[i,j]), √clip(A[i,j], 0, inf))",
    "(var) y[p[i]] := x[i] + std[j](M[i,j])",
    "y[i,j] := softmax[j](j <= i ? M[i,j] : -Inf) + cumsum[j](M[i,j])",
    "y[i,n] := argsort[j](sum[a]((M[i,a] - M[j,a])^2))[n] (n in 0:2)",
    "y[i] := sort[j](M[i,j])[end] + median[j](M[i,j]) + searchsorted(x, x[i])",
    "y[i] := x[j] * x[p[j]] (j in p[i]:p[i+1])",
    "y[j] := softmax[j](x[j]) * cummax[j](x[j]) (j in p[i]:p[i+1])",
    "y[i] := max[j in 0:i](M[i,j]) + sort[j in 0:i+1](x[j])[0]",
    "for t in 1:4 reverse; a[i] := M[t-1,i] * r; M[t,i] += a[i]; end",
    "for t in 0:4; for j in 0:t; x[t] += x[j]; end; end",
    "M[i,j] = min(M[i-1,j], M[i,j-1]) + 1 (i in 1:4 serial, j in 1:4 serial)",
    "y[n] := argsort[j](p[j], x[j])[n] + cumsum[i,j](M[i,j])[end-n] (n in 0:2)",
    "y[...,j] := logsoftmax[j](Q[...,j]) + cumlogsumexp[j](Q[...,j])",
    "y[i,n] := softmax[j](sum[a](M[i,a] * M[j,a])) * M[j,n] (j in p[i]:i+1)",
    "(median) y[i] := x[j] + var[n in p[i]:j](x[n]) (j in p[i]:p[i+1])",
    "y[j] := d[i,j] * 2√x[i] ** 2 if True else nan (i ∈ 0:4)",
    "y[i] := randn(float64, c, i, p[i]) + silu(x[i]) * sigmoid(relu(x[i])) + min(x[i], r, 1_0.5)",
    "x[t] = r * x[t-1] + M[t,0] (t in 1:4 serial); y[t] := cumprod[t](x[t]) - cummin[t](x[t])",
    "y[i] := x[i]\nfor t in 0:3  # steps\n  a := y[i]^2\n  y[i] = y[mod(i+1)] / a\nend\nz[i] := y[i]",
]


def notation_seeds():
    yield from map(str.encode, PROGRAMS)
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
            labels = " # ricci: {'origin': (-1, 0), 'axes': ('row', ''), }" if fortran else ""
            header = f"{{'descr': {description}, 'fortran_order': {fortran}, 'shape': {shape}, }}{labels}\n".encode()
            length = len(header).to_bytes(2 if version == 1 else 4, "little")
            yield bytes([version, 0]) + length + header + bytes(range(72))


def npz_seeds():
    header = b"{'descr': '<i2', 'fortran_order': False, 'shape': (3,), }\n"
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        for wide in (False, True):
            with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
                for name in ("a.npy", "b.npy"):
                    with archive.open(name, "w", force_zip64=wide) as member:
                        member.write(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(6))
            yield file.getvalue()[4:]


def safetensors_seeds():
    labels = {"ricci:a": json.dumps({"origin": [-1, 0], "axes": ["row", ""]})}
    for dtype, size in [("BOOL", 1), ("BF16", 2), ("C64", 8)]:
        entry = {"dtype": dtype, "shape": [2, 3], "data_offsets": [1, 1 + 6 * size]}
        yield json.dumps({"a": entry, "__metadata__": labels}).encode() + b"\n" + bytes(48)


def table_seeds():
    return [b"1,2\n3,4.5\n", b"Title\n\na;b\r\n1;2,5\r\n;\r\n", b'# a b\n1 "2"\n', b',"a"\n0,1\n', b"1\t\t2\nNA\t\t3"]


def png_seeds():
    for depth, colour, interlaced in [(8, 0, 0), (16, 6, 0), (2, 3, 0), (8, 2, 1)]:
        chunks = [b"IHDR" + struct.pack(">IIBBBBB", 2, 2, depth, colour, 0, 0, interlaced), b"PLTE" + bytes(12)]
        chunks += [b"tRNS\0\0", b"IDAT" + zlib.compress(bytes(40)), b"IEND"]
        yield b"".join(struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)


for make in (notation_seeds, npy_seeds, npz_seeds, safetensors_seeds, table_seeds, png_seeds):
    folder = Path(sys.argv[1], make.__name__.removesuffix("_seeds"))
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(make()):
        (folder / f"seed-{number}").write_bytes(seed)
