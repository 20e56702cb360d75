import json
import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import paddle
import pytest
import rasterio
import shapely.geometry
import tifffile
from cli_support import PLAIN, RedBox, patta, table, write
from paddle import nn
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine
from support import Recorder, close, identity

import patta as tta
from patta.pipeline import rasters

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PLACE = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500_000, 0, -10, 4_000_000)}
DEGREE = np.radians(6378137)  # Metres, at the equator.
SEGMENT = {"task": "segment", "mean": 0, "std": 1}
FLAGS = ["--task", "segment", *PLAIN, "--tta", "hflip"]


@pytest.fixture(autouse=True)
def _as_large_scenes(monkeypatch):
    # So that small scenes go the way of large ones.
    monkeypatch.setattr("patta.pipeline.result.SMALL_SCENE", 0)


def bands(count=6, height=40, width=50, dtype="uint16", seed=0):
    top = 200 if dtype == "uint8" else 10_000
    return np.random.default_rng(seed).integers(1, top, (count, height, width)).astype(dtype)


def geotiff(path, planes, driver="GTiff", **profile):
    """Its 16-bit numbers declare 14 bits, unless `nbits` says otherwise."""
    if planes.dtype == "uint16":
        profile = {"nbits": 14, **profile}
    Path(path).parent.mkdir(exist_ok=True)
    count, height, width = planes.shape
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=planes.dtype, **{**PLACE, **profile}
    ) as file:
        file.write(planes)
    return path


def read(path):
    with rasterio.open(path) as file:
        return file.read()


def saved(layer, *shapes, name="model"):
    specs = [paddle.static.InputSpec(shape) for shape in shapes or [[None, 6, None, None]]]
    paddle.jit.save(layer, f"{name}/model", specs)
    return name


def net(channels=6, stride=1):
    return nn.Conv2D(channels, 4, 3, stride, padding=1, bias_attr=False)


@pytest.mark.parametrize("tile", [None, 16])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(
    "dtype", ["uint8", "uint16", "int16", "uint32", "int32", "float32", "float64"]
)
def test_every_band_and_bit_is_read(dtype, planes, tile):
    x = bands(7, 19, 23, dtype)
    stored = x if planes == "separate" else x.transpose(1, 2, 0)
    tifffile.imwrite("a.tif", stored, planarconfig=planes, photometric="minisblack")
    pipeline = tta.Pipeline(identity, "hflip", **SEGMENT, tile=tile, max_value=5000)
    close(pipeline("a.tif").scores, x / 5000)
    close(pipeline(x.transpose(1, 2, 0)).scores, x / 5000)
    picking = tta.Pipeline(identity, "none", **SEGMENT, tile=tile, max_value=2, bands=[7, 1])
    close(picking("a.tif").scores, x[[6, 0]] / 2)


def test_the_range_is_stated_or_asked_for():
    pipeline, x = tta.Pipeline(identity, "none", **SEGMENT), bands(3)
    tifffile.imwrite("picture.tif", x.transpose(1, 2, 0))
    close(pipeline("picture.tif").scores, x / 65535)
    close(tta.Pipeline(identity, "none", **SEGMENT, tile=32)("picture.tif").scores, x / 65535)
    close(pipeline(x.transpose(1, 2, 0)).scores, x / 65535)
    for image in (geotiff("a.tif", x, nbits=16), bands(4).T, bands(6).T):
        with pytest.raises(ValueError, match=r"uint16 have no known range.*--max-value"):
            pipeline(image)
    close(pipeline(geotiff("a.tif", x // 8, nbits=11)).scores, x // 8 / 2047)
    for dtype in ("float32", "int16", "uint32"):
        for image in (geotiff("a.tif", x.astype(dtype)), x.T.astype(dtype)):
            with pytest.raises(ValueError, match=f"{dtype} have no known range.*--max-value"):
                pipeline(image)
    write("a.png", x[0])
    for options, expected in [({"max_value": 100}, x[0] / 100), ({"bands": [2]}, x[0] / 65535)]:
        close(
            tta.Pipeline(identity, "none", task="depth", mean=0, std=1, **options)(
                "a.png"
            ).value.reshape(-1, 40, 50)[0],
            expected,
            atol=1e-4,
        )
    decibels = tta.Pipeline(identity, "none", task="segment", mean=-12, std=4, max_value=1)
    close(decibels(geotiff("a.tif", -x.astype("float32") / 500)).scores, (12 - x / 500) / 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"5 band.*model takes 6"),
        ({"bands": [1, 2, 3, 4, 5, 6]}, r"5 band.*asks for 6"),
        ({"bands": [1, 2]}, "picks 2 band.*takes 6"),
        ({"bands": [0, 1, 2, 3, 4, 5]}, "bands must be at least 1"),
        ({"max_value": 0}, "above 0"),
    ],
)
def test_bands_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        tta.Pipeline(saved(net()), "none", **SEGMENT, **options)(geotiff("a.tif", bands(5)))


def test_a_fourth_band_is_data_if_the_model_takes_it_and_else_alpha():
    x = bands(4, dtype="uint8")
    x[3, :5] = 0
    geotiff("a.tif", x)  # GDAL calls the fourth of four bytes alpha, even if it is infrared.
    close(
        tta.Pipeline(identity, "none", task="segment", mean=[0] * 4, std=1)("a.tif").scores, x / 255
    )
    found = tta.Pipeline(identity, "none", task="segment", mean=[0] * 3, std=1)("a.tif").value
    close(found, np.where(x[3], x[:3].argmax(0), 255))
    with pytest.raises(ValueError, match=r"alpha.*--bands.*\[1, 2, 3\] or \[1, 2, 3, 4\]"):
        tta.Pipeline(net(4), "none", **SEGMENT)("a.tif")
    close(tta.Pipeline(identity, "none", **SEGMENT, bands=[1, 2, 3, 4])("a.tif").scores, x / 255)


def test_many_bands_may_come_last():
    class Last(nn.Layer):
        def forward(self, x):
            return x * 2

    pipeline = tta.Pipeline(saved(Last(), [None, None, None, 6]), "d4", **SEGMENT, tile=16)
    close(pipeline(geotiff("a.tif", bands())).value, bands().argmax(0))


@pytest.mark.parametrize(
    ("policy", "stride", "options"),
    [
        ("hflip", 1, {}),
        ("d4", 4, {"merge": "max"}),
        ("hflip+multiscale", 1, {"activation": "softmax"}),
        ("d4", 1, {"tile": (64, 32)}),
    ],
)
def test_a_scene_gives_the_same_as_a_file_and_as_an_array(policy, stride, options):
    x, models = bands(6, 530, 70), [net(stride=stride), net()]
    options = {"tile": 64, "max_value": 10_000, "uncertainty": True, **SEGMENT, **options}
    expected = tta.Pipeline(models, policy, **options)(x.transpose(1, 2, 0))
    result = tta.Pipeline(models, policy, **options, max_pixels=300 * 70)(geotiff("a.tif", x))
    result.save("mask.tif", scores="scores.tif", uncertainty="doubt.tif")
    assert np.array_equal(read("mask.tif")[0], expected.value)
    close(read("scores.tif"), expected.scores)
    close(read("doubt.tif")[0], expected.entropy)
    for path in ("mask.tif", "scores.tif", "doubt.tif"):
        with rasterio.open(path) as file:
            assert (file.crs, file.transform) == tuple(PLACE.values())
            assert (file.block_shapes[0], file.compression.name) == ((256, 256), "deflate")
    assert np.array_equal(tifffile.imread("mask.tif"), expected.value)
    with pytest.raises(ValueError, match="530 x 70 pixels would be held"):
        result.value  # noqa: B018


def test_a_result_has_the_usual_arrays():
    x = bands(3, 300, 20, "uint8")
    pipeline = tta.Pipeline(net(3), "hflip", **SEGMENT, tile=32, uncertainty=True)
    found, expected = pipeline(geotiff("a.tif", x)), pipeline(x.transpose(1, 2, 0))
    for name in ("value", "scores", "std", "entropy", "agreement", "image", "views_used"):
        close(getattr(found, name), getattr(expected, name))
    close(found.draw(), expected.draw())
    assert found.rows() == expected.rows()


def test_a_small_scene_is_run_at_once(monkeypatch):
    monkeypatch.setattr("patta.pipeline.result.SMALL_SCENE", 2000)
    result = tta.Pipeline(identity, "hflip", **SEGMENT, tile=16)(geotiff("a.tif", bands()))
    os.remove("a.tif")
    result.save("mask.tif")
    close(read("mask.tif")[0], bands().argmax(0))


def test_memory_does_not_grow_with_the_scenes_height():
    pipeline = tta.Pipeline([identity] * 2, "hflip", **SEGMENT, tile=128, uncertainty=True)
    peaks = []
    for height in (600, 600, 1800):
        result = pipeline(geotiff("a.tif", bands(2, height, 220), nodata=1))
        tracemalloc.start()
        result.save("mask.tif", scores="scores.tif", uncertainty="doubt.tif")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_the_limit_is_on_what_is_held():
    geotiff("a.tif", bands(), blockysize=8)
    for options, held in [({}, 40), ({"tile": 32}, 32), ({"tile": 8, "resize": 9}, 40)]:
        with pytest.raises(ValueError, match=f"{held} x 50 pixels would be held"):
            tta.Pipeline(identity, "none", **SEGMENT, max_pixels=1000, **options)("a.tif")


@pytest.mark.parametrize("tile", [None, 16])
@pytest.mark.parametrize("form", ["zero", "negative", "nan", "mask"])
def test_no_data_stays_so_and_its_tiles_are_not_run(form, tile):
    x, missing = bands(6, 288, 32, "float32"), np.zeros((288, 32), bool)
    missing[:16], missing[32:272], missing[280:, 3] = True, True, True
    x[2, 20, 20] = 0  # One dark band is no gap.
    value = {"zero": 0, "negative": -9999, "nan": np.nan, "mask": 5}[form]
    geotiff("a.tif", np.where(missing, value, x), nodata=value if value <= 0 else None)
    if form == "mask":
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("a.tif", "r+") as file:
            file.write_mask(~missing)
    model = Recorder()
    tiling = {"tile": tile, "overlap": 0} if tile else {}
    result = tta.Pipeline(model, "hflip", **SEGMENT, **tiling, max_value=1)("a.tif")
    result.save("mask.tif", scores="scores.tif")
    assert len(model.shapes) == (8 if tile else 2)
    close(read("mask.tif")[0], np.where(missing, 255, x.argmax(0)))
    close(read("scores.tif"), np.where(missing, np.nan, x))
    with rasterio.open("mask.tif") as file:
        assert file.nodata == 255
    assert sum(row["pixels"] for row in result.rows()) == np.sum(~missing)


def test_a_scene_without_any_data():
    pipeline = tta.Pipeline(identity, "hflip", **SEGMENT, tile=16)
    assert (pipeline(geotiff("a.tif", 0 * bands(), nodata=0)).value == 255).all()


def test_control_points_and_world_files_are_kept():
    points = [GroundControlPoint(r, c, 10 + c, 50 - r) for r, c in [(0, 0), (0, 50), (40, 0)]]
    pipeline = tta.Pipeline(identity, "none", **SEGMENT)
    pipeline(geotiff("a.tif", bands(), transform=None, gcps=points)).save("mask.tif")
    with rasterio.open("mask.tif") as file:
        assert [(p.x, p.y) for p in file.gcps[0]] == [(10, 50), (60, 50), (10, 10)]
        assert file.gcps[1] == PLACE["crs"]
    write("b.tif", bands(1, dtype="uint8")[0])
    Path("b.tfw").write_bytes(b"10\r\n0\r\n0\r\n-10\r\n500005\r\n3999995\r\n")
    pipeline("b.tif").save("mask.tif")
    with rasterio.open("mask.tif") as file:
        assert file.transform == PLACE["transform"]


def test_a_magnified_scene_covers_the_same_ground():
    x = bands(3, 270, 20)
    x[:, 5] = 0
    model = nn.Upsample(scale_factor=2)
    pipeline = tta.Pipeline(model, "hflip", task="restore", mean=0, std=1, tile=64)
    pipeline(geotiff("a.tif", x, nodata=0)).save("large.tif")
    close(read("large.tif"), np.where(x, x / 16383, np.nan).repeat(2, 1).repeat(2, 2))
    with rasterio.open("a.tif") as before, rasterio.open("large.tif") as after:
        assert before.bounds == after.bounds


def test_a_name_is_only_a_name():
    os.rename(geotiff("a.tif", bands()), name := "zip:a #1?!é.tif")
    close(tta.Pipeline(identity, "none", **SEGMENT, tile=32)(name).value, bands().argmax(0))


LOSSLESS = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}


def assert_as_in_gdal(path, pipeline):
    """The mask has the place, the gaps and the classes of what GDAL reads with its side files."""
    pipeline(path).save("mask.tif")
    with rasterio.open(path) as scene, rasterio.open("mask.tif") as mask:
        assert (mask.crs, mask.transform) == (scene.crs, scene.transform)
        expected = np.where(scene.read_masks().all(0), scene.read().argmax(0), 255)
        assert np.array_equal(mask.read(1), expected)
    return expected


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("a.tif", {"profile": "baseline"}),
        ("a.png", {"driver": "PNG"}),
        ("a.jp2", {**LOSSLESS, "geojp2": False, "gmljp2": False}),
    ],
)
def test_a_place_and_no_data_in_an_aux_file(path, options, tile):
    x = bands(3, dtype="uint8")
    x[:, :7] = 222
    geotiff(path, x, **options)
    Path(f"{path}.aux.xml").write_text(
        f"<PAMDataset><SRS>{rasterio.CRS.from_epsg(32634).wkt}</SRS>"
        "<GeoTransform>5e5, 2, 0, 4e6, 0, -2</GeoTransform>"
        + "".join(
            f'<PAMRasterBand band="{n}"><NoDataValue>222</NoDataValue></PAMRasterBand>'
            for n in (1, 2, 3)
        )
        + "</PAMDataset>"
    )
    pipeline = tta.Pipeline(identity, "none", **SEGMENT, tile=tile)
    assert (assert_as_in_gdal(path, pipeline)[:7] == 255).all()
    with rasterio.open("mask.tif") as mask:
        assert (mask.crs, mask.res) == ("EPSG:32634", (2, 2))


def test_no_data_in_a_mask_file():
    geotiff("a.tif", x := bands())
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open("a.tif", "r+") as file:
        file.write_mask(x[0] > 3000)
    assert Path("a.tif.msk").exists()
    pipeline = tta.Pipeline(identity, "none", **SEGMENT, tile=32)
    assert (assert_as_in_gdal("a.tif", pipeline) == 255).any()


def test_statistics_beside_a_picture_leave_it_a_picture():
    write("a.png", bands(3, dtype="uint8").transpose(1, 2, 0))
    Path("a.png.aux.xml").write_text('<PAMDataset><PAMRasterBand band="1"/></PAMDataset>')
    tta.Pipeline(identity, "none", **SEGMENT).save("a.png", "out")
    assert os.listdir("out/masks") == ["a.png"]


VRT = (
    '<VRTDataset rasterXSize="50" rasterYSize="40"><VRTRasterBand dataType="Byte" band="1">'
    '<SimpleSource><SourceFilename relativeToVRT="1">other.tif</SourceFilename></SimpleSource>'
    "</VRTRasterBand></VRTDataset>"
)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tif", VRT, "damaged"),
        ("a.tif.msk", VRT, r"a\.tif\.msk is damaged"),
        ("a.tif.aux.xml", "<PAMDataset><SRS>crs.wkt</SRS></PAMDataset>", r"aux\.xml is not read"),
        ("a.tif.aux.xml", "<PAMDataset><GCPList/></PAMDataset>", "control points.*gdal_translate"),
        ("a.tif.aux.xml", "<PAMDataset>", r"aux\.xml is damaged"),
    ],
)
def test_no_file_leads_to_another(name, content, message):
    geotiff("a.tif", bands())
    geotiff("other.tif", bands(1, dtype="uint8"))
    Path("crs.wkt").write_text(rasterio.CRS.from_epsg(4326).wkt)
    Path(name).write_text(content)
    with pytest.raises(ValueError, match=message):
        tta.Pipeline(identity, "none", **SEGMENT)("a.tif")


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("boxes", [{"gmljp2": False}, {"geojp2": False}])
def test_a_jpeg_2000_with_a_place_is_a_scene(boxes, tile):
    geotiff("a.jp2", bands(3, dtype="uint8"), **LOSSLESS, **boxes)
    assert not Path("a.jp2.aux.xml").exists()
    assert_as_in_gdal("a.jp2", tta.Pipeline(identity, "none", **SEGMENT, tile=tile))


def test_a_jpeg_2000_of_15_bits_keeps_its_numbers():
    geotiff("a.jp2", x := bands(1), **LOSSLESS, nbits=15, crs=None, transform=None)
    options = {"task": "depth", "mean": 0, "std": 1}
    close(tta.Pipeline(identity, "none", **options, max_value=1e4)("a.jp2").value, x[0] / 1e4)
    close(tta.Pipeline(identity, "none", **options)("a.jp2").value, x[0] / 32767)


def test_a_plain_jpeg_2000_is_a_picture_and_a_cut_one_is_damaged():
    pipeline, x = tta.Pipeline(identity, "none", **SEGMENT), bands(3, 100, 100, "uint8")
    write("a.jp2", x.transpose(1, 2, 0))
    pipeline.save("a.jp2", "out")
    assert os.listdir("out/masks") == ["a.png"]
    whole = Path(geotiff("b.jp2", x, **LOSSLESS, blockxsize=32, blockysize=32)).read_bytes()
    Path("b.jp2").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match="damaged"):
        pipeline("b.jp2")


@pytest.mark.parametrize(
    ("tag", "stored"),
    [("-3.40282e+38", np.finfo("f4").min), ("-3.4e38", np.finfo("f4").min), ("-9999.9", -9999.901)],
)
def test_a_rounded_no_data_value(tag, stored):
    x = bands(2, dtype="float32")
    x[:, :5], x[0, 9] = stored, -9999
    tifffile.imwrite("a.tif", x, planarconfig="separate", extratags=[(42113, "s", 0, tag)])
    pipeline = tta.Pipeline(identity, "none", **SEGMENT, max_value=1)
    assert np.sum(assert_as_in_gdal("a.tif", pipeline) == 255) == 5 * 50


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(rasters, "find_spec", lambda name: None)
    pipeline, x = tta.Pipeline(identity, "none", **SEGMENT, tile=16), bands(3, dtype="uint8")
    write("plain.tif", x.transpose(1, 2, 0))
    close(pipeline("plain.tif").value, x.argmax(0))
    tifffile.imwrite("many.tif", bands(), planarconfig="separate")
    for path in ("many.tif", geotiff("a.tif", x)):
        with pytest.raises(ValueError, match="the extra geo"):
            pipeline(path)


def test_what_cannot_be_saved_leaves_files_alone():
    result = tta.Pipeline(identity, "none", **SEGMENT, tile=16)(geotiff("a.tif", bands()))
    for path, options, message in [
        ("a.tif", {}, "the scene itself"),
        ("b.png", {}, r"\.tif"),
        ("b.tif", {"scores": "./b.tif"}, "a file each"),
        ("b.tif", {"uncertainty": "c.tif"}, "uncertainty="),
    ]:
        with pytest.raises(ValueError, match=message):
            result.save(path, **options)
    assert os.listdir() == ["a.tif"]
    close(read("a.tif"), bands())


@pytest.mark.parametrize("room", [0, 100, 300, 5000, 100_000])
def test_a_full_disk_is_named_and_leaves_no_file(room):
    resource = pytest.importorskip("resource")
    result = tta.Pipeline(identity, "none", **SEGMENT, tile=128)(
        geotiff("a.tif", bands(6, 300, 50))
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large: '(mask|scores)\.tif'") as caught:
            result.save("mask.tif", scores="scores.tif")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert room < 100_000 or caught.value.filename == "scores.tif"
    assert os.listdir() == ["a.tif"]


KILLED = """
import glob, os, signal
import patta as tta

def model(x):
    if glob.glob("out/.patta/.draft-*.tif"):
        os.kill(os.getpid(), signal.SIGKILL)
    return x

tta.Pipeline(model, "hflip", task="segment", mean=0, std=1, tile=64).save("a.tif", "out")
"""


def test_a_killed_run_leaves_no_mask_and_no_draft_outlives_the_next():
    geotiff("a.tif", x := bands(6, 600, 20))
    environment = {**os.environ, "PYTHONPATH": str(Path(tta.__file__).parent.parent)}
    done = subprocess.run([sys.executable, "-c", KILLED], env=environment, capture_output=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert not list(Path("out/masks").iterdir())
    tta.Pipeline(identity, "hflip", **SEGMENT, tile=64).save("a.tif", "out", overwrite=True)
    close(read("out/masks/a.tif")[0], x.argmax(0))
    assert not list(Path("out/.patta").glob(".draft-*"))


def test_a_restored_scene_keeps_all_its_bands():
    geotiff("a.tif", bands(6, 40, 20))
    tta.Pipeline(identity, "hflip", task="restore", mean=0, std=1, tile=16).save("a.tif", "out")
    assert len(read("out/restored/a.tif")) == 6


def test_the_command_writes_geotiffs_and_counts_tiles(monkeypatch):
    counts = []

    @contextmanager
    def progress(title, total):
        counts.append(total)
        yield counts.append

    monkeypatch.setattr("patta.cli.terminal.progress", progress)
    x, model = bands(7), saved(net())
    geotiff("in/a.tif", x)
    whole = Path(geotiff("in/cut.tif", x)).read_bytes()
    Path("in/cut.tif").write_bytes(whole[: len(whole) // 2])
    flags = [*FLAGS, "--tile", 32, "--bands", "7,6,5,4,3,2", "--max-value", 1e4, "--out", "out"]
    flags += ["--uncertainty", "--save-scores", "--overlay"]
    assert "cut.tif: It is damaged" in patta("predict", model, "in", *flags, status=1).err
    assert counts[:5] == [8, 1, 1, 1, 1]
    assert table("out") == [{"file": "a.tif", "mask": "masks/a.tif"}]
    pipeline = tta.Pipeline(model, "hflip", **SEGMENT, tile=32, max_value=1e4, uncertainty=True)
    expected = pipeline(x[:0:-1].transpose(1, 2, 0))
    close(read("out/masks/a.tif")[0], expected.value)
    close(read("out/scores/a.tif"), expected.scores)
    close(read("out/uncertainty/a.tif")[0], expected.entropy)
    assert os.listdir("out/overlays") == ["a.jpg"]
    os.remove("in/cut.tif")
    assert "1 of them from an earlier run" in patta("predict", model, "in", *flags).out
    assert "earlier run" not in patta("predict", model, "in", *flags, "--overwrite").out


@pytest.mark.parametrize("tiles", [[], ["--tile", 32, "--overlap", 16]])
def test_boxes_as_geojson(tiles):
    x = np.zeros((3, 60, 70), "uint8")
    x[0, 20:30, 40:45] = 255
    geotiff("a.tif", x, crs="EPSG:3857", transform=Affine(1000, 0, 0, 0, -1000, 30_000))
    geotiff("empty.tif", 0 * x)
    names = ["im_shape", "image", "scale_factor"]
    shapes = [[None, 2], [None, 3, None, None], [None, 2]]
    specs = [paddle.static.InputSpec(shape, name=name) for shape, name in zip(shapes, names)]
    paddle.jit.save(RedBox(), "model/model", specs)
    flags = ["--task", "detect", *PLAIN, "--tta", "flip", *tiles, "--out", "out"]
    patta("predict", "model", "a.tif", "empty.tif", *flags)
    assert [float(table("out")[0][name]) for name in ("x1", "y1", "x2", "y2")] == [40, 20, 45, 30]
    assert json.loads(Path("out/geojson/empty.geojson").read_text())["features"] == []
    (feature,) = json.loads(Path("out/geojson/a.geojson").read_text())["features"]
    assert feature["properties"] == {"class": 1, "score": 0.9}
    metres = [[40_000, 0], [45_000, 0], [45_000, 10_000], [40_000, 10_000], [40_000, 0]]
    close(feature["geometry"]["coordinates"][0], np.degrees(np.divide(metres, 6378137)), 1e-6)
    pipeline = tta.Pipeline("model", "flip", task="detect", mean=0, std=1, tile=32, overlap=16)
    pipeline("a.tif").save("a.geojson")
    assert json.loads(Path("a.geojson").read_text())["features"] == [feature]
    with pytest.raises(ValueError, match="needs a scene with a CRS"):
        pipeline(geotiff("b.tif", x, crs=None)).save("b.geojson")


@pytest.mark.parametrize(
    ("crs", "west", "pixel", "longitudes"),
    [
        ("EPSG:4326", 200, 0.1, [(-160, -159)]),
        ("EPSG:4326", 179.5, 0.1, [(179.5, 180), (-180, -179.5)]),
        ("EPSG:4326", 179, 0.1, [(179, 180)]),
        ("EPSG:4326", 180, 0.1, [(-180, -179)]),
        ("EPSG:4326", -100, 20, [(-100, 100)]),
        (
            "EPSG:3832",
            29.5 * DEGREE,
            0.1 * DEGREE,
            [(179.5, 180), (-180, -179.5)],
        ),  # From 150 east.
    ],
)
def test_longitudes_are_as_in_rfc_7946(crs, west, pixel, longitudes):
    geotiff("a.tif", bands(3, dtype="uint8"), crs=crs, transform=Affine(pixel, 0, west, 0, -1, 9))

    def detector(x):
        return np.array([[[0, 0.9, 0, 0, 10, 5]]], "float32")

    tta.Pipeline(detector, "none", task="detect", mean=0, std=1)("a.tif").save("a.geojson")
    (feature,) = json.loads(Path("a.geojson").read_text())["features"]
    parts = shapely.get_parts(shapely.geometry.shape(feature["geometry"]))
    close([part.bounds[::2] for part in parts], longitudes)
    assert all(part.exterior.is_ccw for part in parts)


class Change(nn.Layer):
    def forward(self, before, after):
        return after - 2 * before


class StackedChange(nn.Layer):
    def forward(self, x):
        return x[:, 3:] - 2 * x[:, :3]


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("layer", [Change, StackedChange])
def test_two_dates(layer, is_saved, tile):
    before, after = bands(3, dtype="uint8"), bands(3, dtype="uint8", seed=1)
    after[:, 7] = 0
    expected = (after - 2.0 * before) / 255
    shapes = [[None, 3, None, None]] * 2 if layer is Change else []
    model = saved(layer(), *shapes) if is_saved else layer()
    pipeline = tta.Pipeline(model, "d4", **SEGMENT, tile=tile)
    found = pipeline(geotiff("A/a.tif", before), geotiff("B/a.tif", after, nodata=0))
    close(found.scores, np.where(after, expected, np.nan))
    write("A/b.png", before.transpose(1, 2, 0))
    write("B/b.png", after.transpose(1, 2, 0))
    close(pipeline("A/b.png", after.transpose(1, 2, 0)).scores, expected)
    labels = np.random.default_rng(0).integers(0, 3, (40, 50), "uint8")
    write("labels/a.png", labels)
    write("labels/b.png", labels)
    paired = tta.Pipeline(model, "hflip", **SEGMENT, tile=tile, after="B")
    right = [result.value == labels for result in paired.map("A")]
    report = tta.evaluate(paired, "A", labels="labels", metric="accuracy")
    assert report.score == pytest.approx(np.sum(right) / (2 * labels.size - 50))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"crs": "EPSG:32634"}, "their CRS are"),
        ({"crs": "+proj=utm +zone=33 +ellps=WGS84 +towgs84=100,100,100"}, "pixels apart"),
        ({"transform": Affine(10, 0, 500_005, 0, -10, 4_000_000)}, "0.5 pixels apart"),
        ({"transform": Affine(10.1, 0, 500_000, 0, -10, 4_000_000)}, "0.5 pixels apart"),
        ({"crs": None, "transform": None}, "only one of them"),
        ({"planes": bands(3, 41)}, "40 x 50 and 41 x 50"),
    ],
)
def test_dates_that_do_not_line_up(other, message):
    geotiff("a.tif", bands(3))
    geotiff("b.tif", **{"planes": bands(3), **other})
    with pytest.raises(ValueError, match=f"does not line up.*{message}"):
        tta.Pipeline(Change(), "hflip", **SEGMENT, tile=16)("a.tif", "b.tif")


def test_a_proj_string_with_no_datum_lines_up():
    x = bands(3)
    geotiff("a.tif", x)
    geotiff(
        "labels/a.tif", x.argmax(0)[None].astype("uint8"), crs="+proj=utm +zone=33 +ellps=WGS84"
    )
    pipeline = tta.Pipeline(identity, "hflip", **SEGMENT)
    assert tta.evaluate(pipeline, "a.tif", labels="labels").score == 1


def test_a_new_second_date_is_run_again():
    model = saved(Change(), *[[None, 3, None, None]] * 2)
    flags = [model, geotiff("a.tif", bands(3)), *FLAGS, "--out", "out"]
    assert "--after" in patta("predict", *flags, status=1).err
    for seed in (1, 2):
        after = bands(3, seed=seed)
        patta("predict", *flags, "--after", geotiff("b.tif", after))
        found = read("out/masks/a.tif")[0]
        assert np.mean(found == (after - 2.0 * bands(3)).argmax(0)) > 0.99


@pytest.mark.parametrize(
    ("policy", "options"),
    [("hflip", {}), ("d4", {"merge": "max", "overlap": 0.6}), ("multiscale:1,1.5", {})],
)
def test_evaluate_by_window_scores_what_is_written(policy, options, monkeypatch):
    monkeypatch.setattr("patta.pipeline.labelled.WINDOW_SIDE", 30)
    x = bands(6, 121, 70) if "scale" in policy else bands(6, 61, 50)
    x[:, :40, :20] = 0
    options = {**SEGMENT, "tile": 16, "max_value": 1e4, "max_pixels": x[0].size - 1, **options}
    pipeline = tta.Pipeline(net(), policy, **options)
    pipeline(geotiff("a.tif", x, nodata=0)).save("own.tif")
    own = read("own.tif")
    geotiff("labels/a.tif", np.where(own == 255, 3, own))
    report = tta.evaluate(pipeline, "a.tif", labels="labels")
    assert report.images > 1
    assert report.score == 1
    assert report.baseline < 0.95
    assert sum(row["targets"] for row in report.classes) == np.sum(own != 255)
    geotiff("labels/a.tif", own, crs="EPSG:32634")
    with pytest.raises(ValueError, match="does not line up"):
        tta.evaluate(pipeline, "a.tif", labels="labels")
