import numpy as np
import pytest
from PIL import Image

import onnxtools
from onnxtools.inputs.samples import read_samples

ORANGE = np.array([255, 51, 0])


@pytest.fixture
def read(save, tmp_path):
    def read(kind, image=None, body="y = Identity(x)", dims=None, exif=b"", **options):
        (image or Image.new("RGB", (30, 20), tuple(ORANGE))).save(tmp_path / "a.png", exif=exif)
        model = onnxtools.load(save(f"g ({kind} x) => (float[] y) {{ {body} }}"))
        return read_samples([model], {"inputs": tmp_path / "a.png", **options}, dims).first["x"]

    return read


@pytest.mark.parametrize(
    ("declared", "shape", "axis"),
    [
        ("1,3,8,6", (1, 3, 8, 6), 1),
        ("N,8,6,3", (1, 8, 6, 3), 3),
        ("4,3,8,6", (4, 3, 8, 6), 1),
        ("3,8,6", (3, 8, 6), 0),
        ("H,W,3", (20, 30, 3), 2),
        ("N,3,10,W", (1, 3, 10, 15), 1),
        ("N,num_channels,H,W", (1, 3, 20, 30), 1),
    ],
)
def test_size_and_layout_follow_the_input(read, declared, shape, axis):
    pixels = read(f"uint8[{declared}]")
    assert pixels.shape == shape
    assert (np.moveaxis(pixels, axis, -1) == ORANGE).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"normalize": "0..1"}, ORANGE / 255),
        ({"normalize": "-1..1"}, ORANGE / 127.5 - 1),
        ({"normalize": "0..255", "bgr": True}, ORANGE[::-1]),
        ({"normalize": "ImageNet"}, (ORANGE / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        ({"normalize": "imagenet", "bgr": True}, (ORANGE[::-1] / 255 - [0.406, 0.456, 0.485]) / [0.225, 0.224, 0.229]),
        ({"normalize": "0.1,0.2,0.3/0.5"}, (ORANGE / 255 - [0.1, 0.2, 0.3]) / 0.5),
        ({"normalize": "mean=[.1, .2, .3], std=[.4, .5, .6]"}, (ORANGE / 255 - [0.1, 0.2, 0.3]) / [0.4, 0.5, 0.6]),
        ({"normalize": "127.5/128"}, (ORANGE - 127.5) / 128),
    ],
)
def test_normalization(read, options, expected):
    np.testing.assert_allclose(read("float[1,2,2,3]", **options)[0, 0, 0], expected, atol=1e-6)


@pytest.mark.parametrize("normalize", [None, "", "1..1", "0.5/0", "0.5,0.5,0.5", "0-1", "0,1", "0,255", "clip"])
def test_an_unclear_scale_is_refused(read, normalize):
    with pytest.raises(onnxtools.OnnxToolsError, match="--normalize"):
        read("float[1,3,8,8]", normalize=normalize)


def test_whole_pixels_are_not_scaled(read):
    with pytest.raises(onnxtools.OnnxToolsError, match="Leave out --normalize"):
        read("uint8[1,3,8,8]", normalize="0..1")


@pytest.mark.parametrize("declared", ["1,1,8,8", "1,8,8,1", "N,8,8"])
def test_grey_is_the_luma(read, declared):
    assert (read(f"uint8[{declared}]") == round(0.299 * 255 + 0.587 * 51)).all()


def test_a_photo_is_turned_upright(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored picture is to be turned clockwise.
    stored = np.arange(6, dtype=np.uint8).reshape(2, 3)
    assert read("uint8[1,1,H,W]", Image.fromarray(stored), exif=exif)[0, 0].tolist() == np.rot90(stored, -1).tolist()


def test_sixteen_bits_are_scaled_and_transparency_is_white(read):
    assert (read("uint8[1,3,2,2]", Image.fromarray(np.full((2, 2), 100 * 257, np.uint16))) == 100).all()
    assert (read("uint8[1,3,2,2]", Image.new("RGBA", (2, 2), (0, 0, 0, 0))) == 255).all()


def test_a_free_size_becomes_one_that_the_graph_takes(read):
    pixels = read("float[1,3,H,W]", body="y = SpaceToDepth <blocksize = 8> (x)", normalize="0..1")
    assert pixels.shape[2] % 8 == pixels.shape[3] % 8 == 0


def test_a_dim_sets_a_free_size(read):
    assert read("uint8[N,3,H,W]", dims={"H": 40, "N": 2}).shape == (2, 3, 40, 60)
