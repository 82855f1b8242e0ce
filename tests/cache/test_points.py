import gzip
import io

import numpy as np
import pytest

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import POINT_PARSERS, load_points
from pipeline.cache.meshes.parsers import Polygons

POINTS = np.arange(24).reshape(8, 3) - 2.5


def rows(pattern):
    return "".join(pattern.format(x=x, y=y, z=z) + "\n" for x, y, z in POINTS)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def pcd(data, points=8):
    """With a field of three values before the coordinates, and these out of order."""
    header = f"# .PCD\nFIELDS _ z x y\nSIZE 1 8 4 4\nTYPE U F F F\nCOUNT 3 1 1 1\nPOINTS {points}\nDATA {data}\n"
    table = np.array([(7, z, x, y) for x, y, z in POINTS], "3u1,<f8,<f4,<f4")
    return header.encode() + (rows("7 7 7 {z} {x} {y}").encode() if data == "ascii" else table.tobytes())


def load(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_points(tmp_path / name)


READABLE = {
    "spaces.xyz": rows("  {x}  {y}\t{z} # seen"),
    "commas.xyz": rows("{x}, {y}, {z},") + ",,,\n",
    "semicolons.xyz": "Scan of 3 May\n\n" + rows('"{x}";"{y}";"{z}";a b c d e'),
    "windows.xyz": rows("{x}\t{y}\t{z}\r").encode("utf-16"),
    "cloudcompare.xyz": "//X Y Z R G B\n8\n" + rows("{x} {y} {z} 9 9 9"),
    "pandas.xyz": ",x,y,z\n-,m,m,m\n" + rows("0,{x},{y},{z}"),
    "units.xyz": "id Z [m] X [m] Y [m]\n" + rows("p {z} {x} {y}"),
    "leica.pts": "8\n" + rows("{x} {y} {z} -100 9 9 9"),
    "colours.npy": npy(np.c_[POINTS, POINTS]),
    "fortran.npy": npy(np.asfortranarray(POINTS, ">f4")),
    "named.npy": npy(np.rec.fromarrays(POINTS.T[::-1], names="z,y,x")),
    "text.pcd": pcd("ascii", 9) + b"7 7 7 nan nan nan\n",
    "padded.pcd": pcd("binary") + bytes(4096),
    "cloud.off": "OFF\n8 0 0\n" + rows("{x} {y} {z}"),
}


@pytest.mark.parametrize("name", READABLE)
def test_points_as_programs_write_them(tmp_path, name):
    np.testing.assert_array_equal(load(tmp_path, name, READABLE[name]), POINTS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "x y z\n", "no lines of x, y and z"),
        ("a.xyz", '"1,5","2,5","3,5"\n1,2,3\n', "line 1 .*decimal point"),
        ("a.xyz", "room x y z\nhall 1 2 3\nroom 7 1 2 3\n", "line 3 should hold 4 columns"),
        ("a.xyz", "1,5 2,5 3,5\n1 2 3\n", "line 1 .*decimal point"),
        ("a.xyz", "1;2;3\n1,5;2;3\n", "line 2 .*decimal point"),
        ("a.xyz", "1 2 x\n1 2 3\n", "line 1"),
        ("a.xyz", "1\t2\t3\t4\n1\t\t3\t4\n", "line 2"),
        ("a.xyz", "id,east,north,height\n1,2,3,4\n", "which columns"),
        ("a.xyz", '"x" "y" "z"\n"1" 2 3 4\n', "which columns"),
        ("a.pts", "9\n" + rows("{x} {y} {z}"), "announces 9 points, but holds 8"),
        ("a.npy", npy(POINTS.T), r"shape \(3, 8\)"),
        ("a.npy", npy(np.zeros((64, 48))), r"shape \(64, 48\)"),
        ("a.npy", npy(POINTS).replace(b"(8, 3), }" + b" " * 12, b"(8000000000000, 3), }"), "vertices; the limit"),
        ("a.npy", npy(POINTS).replace(b"}", b"("), "header"),
        ("a.npy", npy(POINTS)[:-1], "cut short"),
        ("a.pcd", pcd("ascii", 9), "cut short"),
        ("a.pcd", pcd("binary", 9), "cut short"),
        ("a.pcd", pcd("ascii", 7), "more data"),
        ("a.pcd", pcd("binary", 7), "more data"),
        ("a.pcd", pcd("binary", 10**12), "the limit"),
        ("a.pcd", pcd("binary").replace(b"SIZE 1", b"SIZE 3"), "make no sense"),
        ("a.pcd", pcd("binary_compressed"), "export it as binary or ASCII"),
        ("a.laz", "", "export it as PLY, as CloudCompare can"),
        ("a.ply.gz", "", "unpack it"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:20],
)
def test_bad_points_are_named_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(DataError, match=rf"{name}: .*{cause}"):
        load(tmp_path, name, content)


def test_each_compressed_splat_lies_in_its_chunks_box(tmp_path):
    box = "".join(f"property float {end}_{axis}\n" for end in ("min", "max") for axis in "xyz")
    header = f"element chunk 2\n{box}element vertex 257\nproperty uint packed_position\nend_header\n"
    boxes = np.array([[0, 0, 0, 2047, 1023, 2047], [5, 6, 7, 8, 9, 10]], "<f4")
    packed = np.array([1 << 21 | 2 << 11 | 3] * 256 + [2047 << 21], "<u4")
    content = f"ply\nformat binary_little_endian 1.0\n{header}".encode() + boxes.tobytes() + packed.tobytes()
    np.testing.assert_allclose(load(tmp_path, "a.ply", content), [[1, 2, 3]] * 256 + [[8, 6, 7]])


def test_a_suffix_may_be_double(tmp_path, monkeypatch):
    monkeypatch.setitem(POINT_PARSERS, ".txt.gz", lambda url: Polygons(np.loadtxt(url)))
    content = gzip.compress(rows("{x} {y} {z}").encode())
    np.testing.assert_array_equal(load(tmp_path, "a.b.TXT.gz", content), POINTS)


def test_a_file_may_be_named_from_home_or_by_url(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for stored in (f"{tmp_path}/a.npy", f"memory:/{tmp_path}/a.npy"):
        files.write_bytes(stored, npy(POINTS))
    for name in ("~/a.npy", f"file://{tmp_path}/a.npy", f"memory:/{tmp_path}/a.npy"):
        np.testing.assert_array_equal(load_points(name), POINTS)
    with pytest.raises(DataError, match=r"b\.npy: no such file"):
        load_points("~/b.npy")
