"""An image gives the pixels that were written, as a viewer shows them."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import daskmix as dm
from daskmix.data.formats.grids.tiff import TiffReader
from tests.data.reading import read, shrink_partitions


def pixels_of(path):
    found = read(path)
    return np.stack(
        [np.asarray(found.source.wrap_output(band, "v", None)) for band in found.x.T], -1
    )


def noise(shape, dtype="u1"):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(500, 10, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)


def nodata(text):
    return [(42113, "s", 0, text, True)]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(2, 40), st.integers(2, 40), st.integers(1, 6)),
    st.sampled_from(["u1", "i1", "u2", "i2", "u4", "f4", "f8"]),
    st.sampled_from([{}, {"rowsperstrip": 7}, {"tile": (16, 16)}]),
    st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
    st.tuples(st.booleans(), st.booleans(), st.booleans(), st.sampled_from("<>")),
    st.data(),
)
def test_any_window_of_a_tiff_is_what_tifffile_reads(
    tmp_path_factory, shape, dtype, pieces, compression, flags, data
):
    path, (planar, predictor, big, order) = tmp_path_factory.mktemp("tiff") / "t.tif", flags
    pixels = noise(shape, dtype)
    tifffile.imwrite(
        path,
        (np.moveaxis(pixels, 2, 0) if planar else pixels).squeeze(),
        photometric="minisblack",
        planarconfig=None if shape[2] == 1 else "separate" if planar else "contig",
        compression=compression,
        predictor=predictor and compression in ("lzw", "zlib", "zstd"),
        bigtiff=big,
        byteorder=order,
        **pieces,
    )
    whole = tifffile.imread(path)
    whole = np.atleast_3d(np.moveaxis(whole, 0, 2) if planar and shape[2] > 1 else whole)
    starts = [data.draw(st.integers(0, size - 1)) for size in shape]
    box = tuple(
        slice(start, data.draw(st.integers(start + 1, size)))
        for start, size in zip(starts, shape, strict=True)
    )
    assert_array_equal(TiffReader(str(path), dm.open(path))[box], whole[box], strict=True)
    assert_array_equal(pixels_of(path), pixels)


def test_a_fourth_band_is_transparency_only_if_the_file_says_so(tmp_path):
    pixels = noise((6, 7, 4), "u2")
    pixels[0, :, 3] = 0
    tifffile.imwrite(tmp_path / "t.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert_array_equal(pixels_of(tmp_path / "t.tif"), pixels)
    tifffile.imwrite(tmp_path / "t.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    expected = np.where(pixels[..., 3:], pixels[..., :3], np.nan)
    assert_array_equal(pixels_of(tmp_path / "t.tif"), expected)


@pytest.mark.parametrize(
    ("dtype", "stored", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", -99.9, "-99.9"),
        ("f4", np.finfo("f4").min, "-3.40282306073709653e+38"),
        ("f8", np.nan, "nan"),
        ("f8", -np.inf, "-inf"),
        ("u2", 0, "0"),
        ("i2", -32768, "-32768.0"),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_nodata_is_missing_by_every_route(dtype, stored, text, lazy, tmp_path, monkeypatch):
    if lazy:
        monkeypatch.setattr("daskmix.data.formats.grids.images.WHOLE_BYTES", 0)
        shrink_partitions(monkeypatch, 4096)
    pixels = noise((40, 20, 1), dtype)
    expected = pixels.astype(float)
    pixels[:9], expected[:9] = stored, np.nan
    path = tmp_path / "t.tif"
    tifffile.imwrite(
        path, pixels[..., 0], rowsperstrip=8, compression="lzw", extratags=nodata(text)
    )
    assert_array_equal(pixels_of(path), expected)
    assert_array_equal(zarr.open_array(dm.convert(path, tmp_path / "t.zarr"))[:], expected)


def test_the_absent_tiles_of_a_sparse_tiff_are_missing(tmp_path, caplog):
    tile, path = noise((16, 16), "f4"), tmp_path / "t.tif"
    layout = {"shape": (16, 32), "dtype": "f4", "tile": (16, 16), "compression": "zlib"}
    tifffile.imwrite(path, iter([tile, None]), extratags=nodata("-3.4e+38"), **layout)
    assert_array_equal(pixels_of(path)[..., 0], np.c_[tile, tile * np.nan])
    assert not caplog.records


def test_floats_compressed_with_lerc_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "t.tif", noise((16, 16), "f4"), compression="lerc")
    with pytest.raises(dm.DataError, match="LERC"):
        read(tmp_path / "t.tif")


def test_a_large_tiled_tiff_is_fitted_and_labelled_piece_by_piece(tmp_path, monkeypatch):
    monkeypatch.setattr("daskmix.data.formats.grids.images.WHOLE_BYTES", 0)
    shrink_partitions(monkeypatch, 8192)
    pixels = noise((50, 70, 3), "u2")
    tifffile.imwrite(path := tmp_path / "t.tif", pixels, tile=(16, 16), compression="zlib")
    assert len(read(path).source.partitions) > 1
    model = dm.GaussianMixture(1).fit(path)
    np.testing.assert_allclose(model.means_[0], pixels.mean(axis=(0, 1)))
    np.testing.assert_allclose(model.score_samples(path), model.score_samples(pixels))


def test_overviews_are_passed_over_and_a_mask_is_applied(tmp_path):
    pixels, valid = noise((32, 48, 3)), noise((32, 48)) > 50
    with tifffile.TiffWriter(path := tmp_path / "t.tif") as file:
        for step, reduced in ((1, 0), (2, 1)):
            file.write(pixels[::step, ::step], subfiletype=reduced, metadata=None)
            mask = valid[::step, ::step]
            file.write(mask, subfiletype=4 + reduced, photometric="mask", metadata=None)
    assert_array_equal(pixels_of(path), np.where(valid[..., None], pixels, np.nan))


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("t.tif", "P", {}),
        ("t.tif", "1", {"compression": "group4"}),
        ("t.tif", "CMYK", {}),
        ("t.tif", "RGB", {"compression": "jpeg"}),
        ("t.jpg", "CMYK", {}),
        ("t.gif", "P", {}),
        ("t.bmp", "RGB", {}),
    ],
)
def test_palettes_inks_and_lossy_compression_are_what_pillow_reads(name, mode, options, tmp_path):
    Image.fromarray(noise((16, 24, 3))).convert(mode).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as image:
        expected = np.atleast_3d(image.convert("RGB") if mode == "P" else image)
    assert_array_equal(pixels_of(tmp_path / name), expected)


@pytest.mark.parametrize("options", [{}, {"imagej": True, "truncate": True}, {"ome": True}])
def test_a_stack_of_pages_is_refused(options, tmp_path):
    tifffile.imwrite(tmp_path / "t.tif", noise((5, 8, 9)), **options)
    with pytest.raises(dm.DataError, match=r"t\.tif is a stack.*tifffile\.imread"):
        read(tmp_path / "t.tif")


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_refused(suffix, tmp_path):
    first, second = map(Image.fromarray, noise((2, 8, 9, 3)))
    first.save(path := tmp_path / f"t.{suffix}", save_all=True, append_images=[second])
    with pytest.raises(dm.DataError, match="several frames"):
        read(path)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_truncated_tiff_is_refused(compression, tmp_path):
    tifffile.imwrite(path := tmp_path / "t.tif", noise((40, 50)), compression=compression)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(dm.DataError, match=r"t\.tif"):
        read(path)


def write_png(path, pixels, depth, colour_type, **chunks):
    """By hand, since Pillow writes only some depths."""
    bits = (pixels.reshape(len(pixels), -1, 1) >> np.arange(depth)[::-1]) & 1
    rows = b"".join(b"\0" + np.packbits(row).tobytes() for row in bits)
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], depth, colour_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    bodies = [name.encode() + content for name, content in parts.items()]
    framed = [(len(b) - 4).to_bytes(4) + b + zlib.crc32(b).to_bytes(4) for b in bodies]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_a_png_keeps_its_depth(depth, channels, colour_type, tmp_path):
    pixels = expected = noise((6, 7, channels), f"u{depth // 8}")
    if channels in (2, 4):
        pixels[0, :, -1], pixels[1, :, -1] = 0, 1
        expected = np.where(pixels[..., -1:], pixels[..., :-1], np.nan)
    assert_array_equal(
        pixels_of(write_png(tmp_path / "t.png", pixels, depth, colour_type)), expected
    )


@pytest.mark.parametrize(("channels", "depth"), [(1, 1), (1, 4), (1, 8), (1, 16), (3, 8), (3, 16)])
def test_a_colour_key_is_missing_at_any_depth(channels, depth, tmp_path):
    pixels = noise((6, 7, channels), "u2") >> (16 - depth)
    pixels[:2], pixels[2, :, 0] = 1, 1
    path = write_png(tmp_path / "t.png", pixels, depth, channels - 1, tRNS=b"\0\1" * channels)
    shown = pixels * 17 if depth == 4 else pixels
    assert_array_equal(pixels_of(path), np.where((pixels == 1).all(-1)[..., None], np.nan, shown))


def test_a_transparent_entry_of_a_palette_is_missing(tmp_path):
    entries, colours = noise((6, 7, 1)) % 4, noise((4, 3))
    path = write_png(tmp_path / "t.png", entries, 2, 3, PLTE=colours.tobytes(), tRNS=b"\x80\0")
    assert_array_equal(pixels_of(path), np.where(entries == 1, np.nan, colours[entries[..., 0]]))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_a_viewer_turns_it(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(noise((6, 9, 3))).save(path := tmp_path / f"t.{suffix}", exif=exif)
    with Image.open(path) as image:
        assert_array_equal(pixels_of(path), ImageOps.exif_transpose(image))
