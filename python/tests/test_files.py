"""Files in each format, against NumPy and the standard library."""

import csv
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest

import ricci

TYPES = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64", "complex64"]
GRID = np.arange(12).reshape(3, 4)


def command(*words, given=b""):
    done = subprocess.run([sys.executable, "-m", "ricci", *map(str, words)], input=given, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def same(got, want):
    np.testing.assert_array_equal(np.asarray(got), want, strict=True)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_from_numpy(tmp_path, raises, write):
    path = tmp_path / "f.npz"
    write(path, X=GRID.T, μ=GRID.astype(">f4"), words=np.array(["a"]))
    same(ricci.load(f"{path}:X"), GRID.T)
    same(ricci.load(f"{path}:μ"), GRID.astype("f4"))
    with raises("io", "3 arrays", "f.npz:X"):
        ricci.load(path)
    with raises("io", "no array 'x'", "did you mean X?"):
        ricci.load(f"{path}:x")
    with raises("io", "f.npz:words", "strings", "X, μ, words", "f.npz:X"):
        ricci.load_all(path)


def test_npz_for_numpy(tmp_path, device):
    arrays = {name: GRID.astype(name) for name in TYPES} | {"none": np.zeros((0, 2)), "one": np.float32(2)}
    ricci.save(tmp_path / "f.npz", {name: ricci.asarray(array, device=device) for name, array in arrays.items()})
    with np.load(tmp_path / "f.npz") as back:
        assert list(back) == list(arrays)
        for name, array in arrays.items():
            same(back[name], np.asarray(array))


def test_a_changed_byte_in_an_npz_is_noticed(tmp_path, raises):
    path = tmp_path / "f.npz"
    np.savez(path, x=np.full(50, 0x55, np.uint8))
    path.write_bytes(path.read_bytes().replace(b"UUUU", b"UUUV", 1))
    with raises("io", "damaged"):
        ricci.load(path)


def safetensors_bytes(index, data=b""):
    text = json.dumps(index).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_safetensors(tmp_path, raises):
    path = tmp_path / "f.safetensors"
    ricci.save(path, {name: GRID.astype(name).T for name in TYPES})
    raw = path.read_bytes()
    start = 8 + struct.unpack("<Q", raw[:8])[0]
    index, back = json.loads(raw[8:start]), ricci.load_all(path)
    assert index["float16"]["dtype"] == "F16" and index["uint64"]["dtype"] == "U64"
    for name in TYPES:
        first, end = (start + offset for offset in index[name]["data_offsets"])
        assert first % np.dtype(name).itemsize == 0
        same(np.frombuffer(raw[first:end], name).reshape(index[name]["shape"]), GRID.astype(name).T)
        same(back[name], GRID.astype(name).T)

    entry = {"dtype": "BF16", "shape": [2], "data_offsets": [1, 5]}
    odd = {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}
    path.write_bytes(safetensors_bytes({"a.b": entry, "odd": odd, "__metadata__": {}}, b"\0\x80\x3f\x00\xc0"))
    assert ricci.load(f"{path}:a.b").astype("float32").tolist() == [1, -2]
    with raises("io", "F8_E4M3"):
        ricci.load(f"{path}:odd")
    for change in ({"shape": [3]}, {"shape": [-2]}, {"data_offsets": [2, 6]}, {"dtype": 1}, {"shape": [2**62, 8]}):
        path.write_bytes(safetensors_bytes({"a": entry | change}, bytes(5)))
        with raises("io", "f.safetensors"):
            ricci.load(path)


@pytest.mark.parametrize("ending", ["npz", "safetensors"])
def test_archives_keep_labels_and_lose_no_member(tmp_path, raises, ending):
    path = tmp_path / f"f.{ending}"
    ricci.save(f"{path}:K", ricci.asarray(GRID, origin=[-1, 2], axes=["row", "col"]))
    with raises("io", "would lose", "K"):
        ricci.save(f"{path}:other", GRID)
    back = ricci.load(path)
    assert (back.origin, back.axes) == ((-1, 2), ("row", "col"))


def test_no_name_becomes_a_path(tmp_path, raises):
    with raises("name", "../x"):
        ricci.save(tmp_path / "f.npz", {"../x": GRID})
    assert not list(tmp_path.iterdir())


@pytest.fixture
def table(tmp_path):
    def load(text):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return np.asarray(ricci.load(tmp_path / "t.csv"))

    return load


@pytest.mark.parametrize(
    "text",
    [
        "n,size\n1,0.5\n-2,1234.25\n",
        "\ufeffn,size\r\n1,0.5\r\n-2,1234.25",
        "n,size\r1,0.5\r-2,1234.25\r",
        "Sizes of 2024\nn,size\n\n1,0.5\n,\n-2,1234.25\n\n\n",
        "2024,\n,\nn,size\n1,0.5\n-2,1234.25\n",
        "Sizes, north\n\nn;size\n1;0,5\n-2;1.234,25\n",
        "sep=;\nn;size\n1;0.5\n-2;1'234.25\n",
        'n\tsize\n"1"\t"0,5"\n−2\t1\u00a0234,25\n',
        ',"n", "size",\n,1, .5,\n,-2,"1,234.25",\n',
        "# n size\n  1   5e-1\n# a remark\n -2   1234.25\n",
    ],
)
def test_a_table_as_people_save_it(table, text):
    got = table(text)
    assert got.dtype.names == ("n", "size") and got.tolist() == [(1, 0.5), (-2, 1234.25)]
    assert got["n"].dtype == np.int64


def test_tables_with_no_header(table):
    same(table("Counts\n\n1,2\n3,9007199254740993\n"), np.array([[1, 2], [3, 2**53 + 1]]))
    same(table("1,250;2\n3;4,125\n"), np.array([[1.25, 2], [3, 4.125]]))
    same(table("1,,3\nNA,,-inf\n"), np.array([[1, np.nan, 3], [np.nan, np.nan, -np.inf]]))
    same(table('1.5\n""\n2\n'), np.array([1.5, np.nan, 2]))
    same(table("1\t\n\t2\n3\t4\n"), np.array([[1, np.nan], [np.nan, 2], [3, 4]]))
    assert table('Report\n""\nv\n1.5\n')["v"].tolist() == [1.5]
    same(table("0,1,2\n3,4.5,5\n"), np.array([[0, 1, 2], [3, 4.5, 5]]))
    same(table("0,1\n0.1,0.995\n"), np.array([[0, 1], [0.1, 0.995]]))
    same(table("Run 7\n3 4\n5 6\n"), np.array([[3, 4], [5, 6]]))


def test_pandas_numbers_the_columns_that_have_no_names(table):
    got = table(",0,1\n0,1.5,2.0\n1,3.0,4.5\n")
    assert got.dtype.names == ("index", "0", "1") and got.tolist() == [(0, 1.5, 2), (1, 3, 4.5)]


@pytest.mark.parametrize(
    "text, words",
    [
        ("a,b\n1,2\n3\n", ["line 3", "1 cells"]),
        ("a,b\n1,2\nTotal,2\n", ["line 3", "Total"]),
        ("1,x\n3,4\n", ["line 1", '"x"']),
        ("name,age\nAl,3\nBo,4\n", ["line 2", "Al"]),
        ("a;b\n1.234;2\n", ["line 2", "1.234", "thousands"]),
        ('a,b\n"1,234",2\n', ["line 2", "1,234", "thousands"]),
        ("1.5;2\n1,5;2\n", ["line 2", "decimal comma", "line 1"]),
        ("price\n1,5\n2,25\n", ["line 1", "title", "decimal commas"]),
        ("a,b\n1,2,3\n", ["line 1", "2 names", "3 columns"]),
        ("a,b\nm,kg\n1,2\n", ["line 2", "header"]),
        ("x\n#DIV/0!\n2\n", ["line 2", "#DIV/0!"]),
        ("0,1,2\n0.5,1.5,2.5\n", ["line 1", "header=False", "0.0"]),
        ('0\n1.5\n""\n2.0\n', ["line 1", "header=False"]),
        ('"V1" "V2"\n"1" 0.5 3\n"2" 1.5 4\n', ["line 1", "2 names", "3 columns"]),
        ("a 1 2\n3 4 5\n", ["line 1", '"a"']),
        (b"\xff\xd8\xff\xe0\0", ["JPEG"]),
        ("a,a\n1,2\n", ["line 1", "two columns"]),
        ('1,2\n3,"4\n', ["line 2", "quotation"]),
        ("é,b\n1,2\n".encode("latin-1"), ["line 1", "UTF-8"]),
        ("1,2\n".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_an_ambiguous_table_is_refused(table, raises, text, words):
    with raises("io", *words):
        table(text)


@pytest.mark.parametrize("ending, delimiter", [("csv", ","), ("tsv", "\t")])
def test_tables_read_back_exactly(tmp_path, ending, delimiter):
    path = tmp_path / f"t.{ending}"
    floats = np.random.default_rng(0).integers(0, 2**64, (200, 3), np.uint64).view(float)
    floats[0] = [5e-324, -np.inf, 2]
    for array in (floats, floats[:, 0], GRID, GRID * 1.0, np.array([2**64 - 1, 0], np.uint64)):
        ricci.save(path, array)
        same(ricci.load(path), array)
        same(np.loadtxt(path, array.dtype, delimiter=delimiter), array)


def test_no_name_becomes_a_formula(tmp_path):
    names = ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x", "a;=b", 'say "a,b"', "2024", "nan", "'q", "#NAME?", "μ"]
    ricci.save(tmp_path / "t.csv", {name: np.arange(2) for name in names})
    for delimiter in ",;":
        with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
            assert not any(
                cell.lstrip().startswith(tuple("=+-@")) for cell in next(csv.reader(file, delimiter=delimiter))
            )
    assert list(ricci.load(tmp_path / "t.csv").field_names) == names


def test_a_table_with_a_header_is_also_a_matrix(table, device):
    records = ricci.asarray(table("a,b\n1,0.5\n2,4\n"), device=device)
    assert ricci.eval("m[j] := X[i,j]", X=records).tolist() == [3, 4.5]
    assert ricci.eval("s := X[i].a * X[i].b", X=records).item() == 8.5


def png_bytes(width, height, depth, colour, rows, *chunks):
    parts = [b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0), *chunks]
    parts += [b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(p) - 4) + p + struct.pack(">I", zlib.crc32(p)) for p in parts
    )


def test_png(tmp_path, raises):
    path = tmp_path / "p.png"
    path.write_bytes(png_bytes(2, 1, 16, 0, [b"\1\2\xff\0"], b"gAMA" + struct.pack(">I", 45455)))
    same(ricci.load(path), np.array([[258, 65280]], np.uint16))
    path.write_bytes(png_bytes(2, 1, 1, 3, [b"\x80"], b"PLTE\1\2\3\4\5\6"))
    same(ricci.load(path), np.array([[[4, 5, 6], [1, 2, 3]]], np.uint8))
    path.write_bytes(path.read_bytes()[:-20])
    with raises("io", "truncated"):
        ricci.load(path)
    for shape in [(3, 4), (1, 6, 2), (2, 2, 3), (3, 1, 4)]:
        for image in (GRID.astype(np.uint8).reshape(shape), (GRID * 999).astype(np.uint16).reshape(shape)):
            ricci.save(path, image[::-1])
            same(ricci.load(path), image[::-1])
    with raises("type", "uint8(round("):
        ricci.save(path, GRID / 12)
    with raises("type", "-1"):
        ricci.save(path, GRID - 1)
    same(ricci.load(path), image[::-1])


def test_more_than_memory_is_refused_at_once(tmp_path, raises):
    (tmp_path / "p.png").write_bytes(png_bytes(10**6, 10**9, 8, 2, []))
    with zipfile.ZipFile(tmp_path / "f.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": (2**50,)})
        archive.filelist[0].file_size = 2**51
    for name in ("p.png", "f.npz"):
        with raises("limit", name, "bytes"):
            ricci.load(tmp_path / name)


def test_the_command_line(tmp_path):
    both = ["a[i] := X[i,j]; b[i] := X[i,0]", "--outputs", "a,b"]
    assert command("eval", *both, "X=-", "-o", "-.csv", given=b"p;q\n1;2,5\n") == b"a,b\n3.5,1.0\n"
    command("eval", *both, "X=[[1,2]]", "-o", tmp_path / "f.npz")
    assert command("info", tmp_path / "f.npz") == b"a: int64 [1]\nb: int64 [1]\n"
    piped = command("eval", "y[i] := 2x[i]", "x=-:a", "-o", "-", given=(tmp_path / "f.npz").read_bytes())
    assert command("eval", "s := x[i]", "x=-", given=piped) == b"6\n"
