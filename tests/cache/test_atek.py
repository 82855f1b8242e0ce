import gzip
import io
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace

import fsspec
import numpy as np
import pytest
import torch
from PIL import Image

from pipeline.cache.errors import DataError
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek import snippet as atek_snippet
from pipeline.cache.sources.atek.tar import FormatError, list_members, write_members
from pipeline.cache.sources.atek.tensors import decode_tensor, encode_tensor
from pipeline.cache.sources.registry import find_shards
from pipeline.stages.observe.reading import read_shard
from tests.support.shards import make_snippet, members_of, write_scene, write_tar

KEY = layout.snippet_key("1", 0)


@pytest.fixture
def members():
    return members_of(make_snippet("1", 0), make_snippet("1", 1))


@pytest.fixture
def clean(tmp_path, members):
    return write_tar(tmp_path / "clean.tar", members)


def read(path, **options):
    return list(read_shard(path, **{"images": True, "boxes": True} | options))


def plain(snippets):
    """Snippets as nested plain values, for comparing."""
    boxes = [[vars(box) for box in snippet.boxes] for snippet in snippets]
    return [vars(s) | {"boxes": b} for s, b in zip(snippets, boxes, strict=True)]


def saved(value):
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def repack(path, members, mode="w", tar_format=tarfile.PAX_FORMAT):
    with tarfile.open(path, mode, format=tar_format) as tar:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size, header.type = len(content or b""), tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            tar.addfile(header, io.BytesIO(content or b""))
    return path


def test_reads_what_ateks_writer_made_as_tarfile_and_torch_do(shared_data):
    (shard,) = find_shards(shared_data / "atek")
    first, second = read(shard)
    with tarfile.open(shard) as tar:
        for snippet in (first, second):

            def tensor(name, key=snippet.key):
                return torch.load(tar.extractfile(f"{key}.{name}"), weights_only=True).numpy()

            np.testing.assert_array_equal(snippet.points, tensor(layout.POINTS))
            np.testing.assert_array_equal(snippet.inv_dist_std, tensor(layout.INV_DIST_STD))
            mount = np.r_[tensor(layout.camera_member(layout.RGB, "t_device_camera.pth")), [[0, 0, 0, 1]]]
            np.testing.assert_allclose(snippet.world_from_sensor[:, :3], tensor(layout.POSES) @ mount, atol=1e-12)
            assert snippet.jpegs[12] == tar.extractfile(f"{snippet.key}.mfcd#camera-rgb+images_12.jpeg").read()
    assert (first.scene, first.camera[0], first.point_lengths[0]) == ("900001", 240, 1)
    assert first.jpegs[10:] == second.jpegs[:10]
    assert sorted(box.category for box in first.boxes) == ["cabinet", "chair", "other", "sofa", "table"]


def test_what_is_written_is_read_back(clean):
    written, snippet = make_snippet("1", 1), read(clean)[1]
    assert (snippet.key, snippet.scene, snippet.jpegs) == (written.key, "1", written.jpegs)
    for name in ("points", "point_lengths", "inv_dist_std", "frame_ids", "bounds", "world_from_sensor"):
        np.testing.assert_allclose(getattr(snippet, name), getattr(written, name), atol=1e-6)
    assert [(box.instance_id, box.category) for box in snippet.boxes] == [(11, "table"), (12, "cabinet")]
    np.testing.assert_allclose(snippet.boxes[1].size, [0.6, 1.2, 1.8], atol=1e-6)


def test_tarfile_and_torch_read_what_is_written(clean, members):
    with tarfile.open(clean) as tar, clean.open("rb") as stream:
        assert list_members(stream) == [(member.name, (member.offset_data, member.size)) for member in tar]
        assert {member.name: tar.extractfile(member).read() for member in tar} == members
    for name, content in members.items():
        if name.endswith(".pth"):
            np.testing.assert_array_equal(torch.load(io.BytesIO(content), weights_only=True), decode_tensor(content))


def test_reading_imports_neither_torch_nor_numba(clean):
    code = f"import sys, pipeline; list(pipeline.read_shard({str(clean)!r})); print(*sys.modules)"
    assert not {"torch", "numba"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8])
def test_tensors_that_are_views_decode_as_in_torch(dtype):
    whole = torch.arange(60).reshape(3, 4, 5).to(dtype)
    for view in (whole, whole[1:, ::2].permute(2, 0, 1), whole[2, 3, 4], whole[:0], whole[0, 0].expand(2, 5)):
        np.testing.assert_array_equal(decode_tensor(saved(view)), view.numpy(), strict=True)


@pytest.mark.parametrize("variant", ["gzip", "reversed", "by field", "dot", "folder", "gnu", "ustar", "strays"])
def test_repacked_shards_read_the_same(tmp_path, members, clean, variant):
    items = list(members.items())
    strays = [("data", None), ("README.txt", b"hello"), (".DS_Store", b"x"), (f"._{KEY}.{layout.POSES}", b"x")]
    changed = {
        "reversed": items[::-1],
        "by field": sorted(items, key=lambda item: item[0].partition(".")[2]),
        "dot": [(f"./{name}", content) for name, content in items],
        "folder": [(f"../données v1.2/{name}", content) for name, content in items],
        "ustar": [(f"{'long' * 20}/{name.replace('SyntheticEnvironment', '')}", content) for name, content in items],
        "strays": strays + items + strays,
    }.get(variant, items)
    tar_format = {"gnu": tarfile.GNU_FORMAT, "ustar": tarfile.USTAR_FORMAT}.get(variant, tarfile.PAX_FORMAT)
    snippets = read(repack(tmp_path / "again.tar", changed, "w:gz" if variant == "gzip" else "w", tar_format))
    if variant == "ustar":
        snippets = [replace(s, key=s.key.replace("Aria", "AriaSyntheticEnvironment")) for s in snippets]
    np.testing.assert_equal(plain(snippets), plain(read(clean)))


def test_hard_links_stand_for_their_targets(tmp_path, members, clean):
    first_with = {}
    with tarfile.open(tmp_path / "linked.tar", "w") as tar:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            if first_with.setdefault(content, name) == name:
                header.size = len(content)
            else:
                header.type, header.linkname = tarfile.LNKTYPE, first_with[content]
            tar.addfile(header, io.BytesIO(content))
    np.testing.assert_equal(plain(read(tmp_path / "linked.tar")), plain(read(clean)))


def test_optional_members_may_be_missing(tmp_path, members, clean):
    optional = ("gt_data", "volumn", "dist_std", "gravity", "sequence_name", ".jpeg")
    path = write_tar(tmp_path / "bare.tar", {n: c for n, c in members.items() if not any(o in n for o in optional)})
    bare, full = read(path, images=False)[0], read(clean)[0]
    assert (bare.scene, bare.bounds, bare.boxes, bare.camera[0], bare.inv_dist_std.any()) == ("1", None, (), 240, False)
    np.testing.assert_array_equal(bare.points, full.points)
    with pytest.raises(DataError, match=r"lacks the member mfcd#camera-rgb\+images_0"):
        read(path)


def test_frames_and_snippets_without_points_are_read(tmp_path):
    snippet = make_snippet()
    nan = np.full((4, 3), np.nan, np.float32)
    for rows, lengths in ((nan, np.ones(4, int)), (nan[:0], np.zeros(4, int))):
        empty = replace(snippet, points=rows, inv_dist_std=rows[:, 0], point_lengths=lengths)
        np.testing.assert_array_equal(read(write_tar(tmp_path / "a.tar", members_of(empty)))[0].points, rows)


def test_a_world_with_y_up_is_turned_to_z_up(tmp_path, clean):
    snippet, turn = make_snippet(), np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    turned = replace(
        snippet,
        world_from_camera=turn @ snippet.world_from_camera,
        points=snippet.points @ turn[:3, :3].T,
        bounds=np.sort(snippet.bounds @ turn[:3, :3].T, axis=0),
        boxes=tuple(replace(box, world_from_object=turn @ box.world_from_object) for box in snippet.boxes),
    )
    members = members_of(turned) | {f"{KEY}.{layout.GRAVITY}": encode_tensor(np.array([0, -9.81, 0], np.float32))}
    np.testing.assert_equal(plain(read(write_tar(tmp_path / "y.tar", members))), plain(read(clean)[:1]))


def test_a_tar_cut_anywhere_is_refused_before_any_snippet(tmp_path, clean):
    content = clean.read_bytes()
    with tarfile.open(clean) as tar:
        boundaries = [member.offset for member in tar]
        content = content[: tar.offset + 1024]  # What follows the end marker is padding.
    cuts = [content[:end] for end in (*boundaries, *range(1, len(content) - 1024, 7919), len(content) - 1024)]
    for cut in (*cuts, gzip.compress(content)[:-100]):
        (tmp_path / "cut.tar").write_bytes(cut)
        with pytest.raises(DataError, match=r"cut\.tar: it is truncated"):
            next(read_shard(tmp_path / "cut.tar"))


def test_other_files_and_joined_tars_are_refused(tmp_path, members, clean):
    cases = {
        "not a tar": b"<html>Request has expired</html>" * 99,
        "after an end marker": clean.read_bytes() * 2,
        "no ATEK snippets": write_tar(tmp_path / "a.tar", {"notes.txt": b""}).read_bytes(),
        "is repeated": repack(tmp_path / "b.tar", [*members.items()] * 2).read_bytes(),
    }
    for cause, content in cases.items():
        (tmp_path / "bad.tar").write_bytes(content)
        with pytest.raises(DataError, match=rf"bad\.tar: .*{cause}"):
            read(tmp_path / "bad.tar")


def test_changed_bytes_give_an_error_or_the_same_geometry(tmp_path):
    clean = write_tar(tmp_path / "clean.tar", members_of(make_snippet(frames=2, side=16)))
    content, (expected,), rng, refused = clean.read_bytes(), read(clean), np.random.default_rng(0), 0
    for place in rng.choice(np.flatnonzero(np.frombuffer(content, np.uint8)), 400):
        clean.write_bytes(content[:place] + bytes([content[place] ^ rng.integers(1, 256)]) + content[place + 1 :])
        try:
            (snippet,) = read(clean)
        except DataError:
            refused += 1
            continue
        np.testing.assert_array_equal(snippet.points, expected.points)
        np.testing.assert_array_equal(snippet.world_from_sensor, expected.world_from_sensor)
    assert refused > 100


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (layout.POSES, None, "lacks the member mtd#ts_world_device"),
        (layout.POSES, encode_tensor(np.zeros((4, 3, 4))), "not rigid"),
        (layout.POSES, encode_tensor(np.full((4, 3, 4), np.nan)), "not finite"),
        (layout.POINTS, encode_tensor(np.zeros((9, 2))), r"has shape \(9, 2\)"),
        (layout.POINTS, saved({"a": 1}), "other than one plain tensor"),
        (layout.POINTS, saved(torch.zeros(3).expand(10**11, 3)), "past the limit"),
        (layout.POINTS, saved(torch.zeros(3).expand(atek_snippet.MAX_POINT_ROWS + 1, 3)), "the limit is"),
        (layout.POINT_LENGTHS, encode_tensor(np.ones(4, np.int64)), "does not add up"),
        (layout.GRAVITY, encode_tensor(np.array([9.81, 0, 0])), "z or y up"),
        (layout.SCENE, b"../../elsewhere", "not a plain name"),
        (layout.BOX_NAMES, b"[1]", "gt_data.json is damaged"),
        (layout.image_member(layout.RGB, 2), b"", "images_2.jpeg is not a JPEG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_member_is_named(tmp_path, members, name, content, cause):
    members[f"{KEY}.{name}"] = content
    with pytest.raises(DataError, match=rf"bad\.tar: snippet '{KEY}': .*{cause}"):
        read(write_tar(tmp_path / "bad.tar", {n: c for n, c in members.items() if c is not None}))


@pytest.mark.parametrize("key", ["a\\b", "a\x1b[2J", "k" * 300])
def test_keys_that_are_not_plain_names_are_refused(tmp_path, key):
    with pytest.raises(DataError, match="is not a plain name"):
        read(write_tar(tmp_path / "bad.tar", members_of(replace(make_snippet(), key=key))))


def test_a_tensor_that_holds_code_is_refused_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(FormatError, match="holds code"):
        decode_tensor(saved(MakesFolder()))
    with pytest.raises(FormatError, match="zip form"):
        decode_tensor(pickle.dumps(MakesFolder()))
    assert not (tmp_path / "made").exists()


def test_a_view_past_its_storage_is_refused():
    source, short = zipfile.ZipFile(io.BytesIO(encode_tensor(np.zeros(9)))), io.BytesIO()
    with zipfile.ZipFile(short, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, bytes(8) if name.endswith("data/0") else source.read(name))
    with pytest.raises(FormatError, match="damaged"):
        decode_tensor(short.getvalue())


def test_absurd_sizes_are_refused_from_the_headers(tmp_path, members):
    header = tarfile.TarInfo("huge.pth")
    header.size = 10**12
    for tar_format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        (tmp_path / "huge.tar").write_bytes(header.tobuf(tar_format))
        with pytest.raises(DataError, match=r"huge\.pth has 1,000,000,000,000 bytes; the limit"):
            read(tmp_path / "huge.tar")
    Image.new("L", (5000, 8)).save(wide := io.BytesIO(), "JPEG")
    members[f"{KEY}.{layout.image_member(layout.RGB, 0)}"] = wide.getvalue()
    with pytest.raises(DataError, match="5000 x 8 pixels; the limit"):
        read(write_tar(tmp_path / "wide.tar", members), images=False)


def test_shards_are_found_by_folder_file_glob_and_braces(tmp_path):
    root = tmp_path / "mes données v1.2"
    a0, a1, b0, b1 = (str(path) for scene in "12" for path in write_scene(root, scene, shards=2, snippets=1))
    for stray in ("train_tars.yaml", "1/._shards-0000.tar", "1/shards-0002.tar.part"):
        (root / stray).write_text("stray")
    assert find_shards(root) == find_shards(f"{root}/*/*.tar") == find_shards(f"{root}/{{1,2}}") == [a0, a1, b0, b1]
    assert find_shards(f"{root}/2/*") == find_shards(f"{root}/2/shards-{{0000..0001}}.tar") == [b0, b1]
    (root / "1" / "loop").symlink_to(root)
    assert find_shards(root) == [a0, a1, b0, b1]
    assert find_shards(root / "1") == [f"{root}/1/loop/2/shards-000{number}.tar" for number in (0, 1)] + [a0, a1]
    assert find_shards(a1) == [a1]
    odd = write_scene(tmp_path / "set [1] {a,b} x::y")[0]
    assert find_shards(odd.parent) == [str(odd)]
    assert len(read(odd)) == 2
    for pattern, cause in (
        ("1/shards-{0001..0002}.tar", "0002.tar: no such"),
        ("*.yaml", "no shards"),
        ("{1", "braces"),
    ):
        with pytest.raises(DataError, match=cause):
            find_shards(f"{root}/{pattern}")


def test_shards_may_be_urls(tmp_path, clean):
    folder = f"memory://{tmp_path}"
    fsspec.filesystem("memory").pipe(f"{folder}/1/shards-0000.tar.gz", gzip.compress(clean.read_bytes()))
    (url,) = find_shards(folder)
    assert find_shards(f"{folder}/*/*.gz") == [url]
    np.testing.assert_equal(plain(read(url)), plain(read(clean)))


def test_a_key_may_hold_dots(tmp_path):
    snippets = [replace(make_snippet(), key=key) for key in ("walk1_000000", "walk2.0_000001")]
    members = members_of(*snippets)
    shard = write_tar(tmp_path / "dots.tar", members | {f"._{name}": b"macOS" for name in members})
    assert [snippet.key for snippet in read_shard(shard)] == ["walk1_000000", "walk2.0_000001"]


@pytest.mark.parametrize(
    ("motion", "cause"),
    [(np.diag([1.0, -1, 1, 1]), "it mirrors"), (np.eye(4) + 5.4e6 * np.eye(4, k=3), "5,400 km.*steps of 0.5 m")],
)
def test_a_mirrored_world_and_one_too_far_out_are_refused(tmp_path, motion, cause):
    snippet = make_snippet()
    shard = write_tar(
        tmp_path / "s.tar", members_of(replace(snippet, world_from_camera=motion @ snippet.world_from_camera))
    )
    with pytest.raises(DataError, match=f"s.tar.*{cause}"):
        list(read_shard(shard))


def test_members_are_written_as_tarfile_writes_them():
    names = ["a", "é.txt", *("n" * length for length in (89, 90, 91, 100, 101, 989, 990, 991, 992))]
    members, ours, theirs = (
        [(name, bytes(range(256)) * size) for size, name in enumerate(names)],
        io.BytesIO(),
        io.BytesIO(),
    )
    write_members(ours, members)
    with tarfile.open(fileobj=theirs, mode="w") as tar:
        for name, content in members:
            (header := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(header, io.BytesIO(content))
    assert ours.getvalue() == theirs.getvalue()
