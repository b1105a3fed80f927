import numpy as np
import pytest
from PIL import Image

from systolica.files.images import read_labels
from systolica.runtime.pictures import load_image
from systolica.runtime.program import Binding
from systolica_hdl.errors import SystolicaError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 3), np.uint8)
GREY = PIXELS[..., 0]


def binding(shape, dtype="uint8", chip_dtype=None, **rest):
    return Binding(
        name="x", shape=shape, dtype=dtype, chip_dtype=chip_dtype or dtype, offset=0, **rest
    )


@pytest.fixture
def save(tmp_path):
    def save(picture, name="picture.png", **options):
        picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        picture.save(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (PIXELS, PIXELS[None]),
        (PIXELS, PIXELS),
        (PIXELS, PIXELS.transpose(2, 0, 1)[None]),
        (GREY, GREY[None, :, :, None]),
        (GREY, GREY[None, None]),
        (GREY, GREY[None]),
        (GREY[:5], GREY[:5].reshape(1, 25)),
        (GREY, np.stack([GREY] * 3, -1)[None]),
        (GREY.astype(np.uint16) * 257, GREY[None]),
    ],
)
def test_layouts(save, pixels, expected):
    loaded = load_image(save(pixels), binding(expected.shape))
    np.testing.assert_array_equal(loaded, expected, strict=True)


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [
        ("full-range", (PIXELS - 128.0 - 3) * 0.5),
        ("0..1", PIXELS / 255),
        ("-1..1", PIXELS / 127.5 - 1),
        ("0..255", PIXELS),
        ("imagenet", (PIXELS - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]),
    ],
)
def test_scalings(save, scaling, expected):
    path = save(PIXELS)
    reals = load_image(
        path, binding((6, 5, 3), "float32", "int8", scale=0.5, zero_point=3), scaling
    )
    np.testing.assert_allclose(reals, expected, atol=1e-5)
    steps = load_image(path, binding((6, 5, 3), "int8", scale=0.5, zero_point=3), scaling)
    np.testing.assert_array_equal(steps, np.clip(np.rint(2.0 * expected) + 3, -128, 127))


def test_jpeg_is_turned_upright_and_resized(save):
    lying = np.zeros((32, 64, 3), np.uint8)
    lying[:, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left edge is the top
    loaded = load_image(save(lying, "photo.jpg", exif=exif), binding((1, 8, 8, 3)))
    assert loaded[0, :3].min() > 250 and loaded[0, 5:].max() < 5


def test_transparent_pixels_are_white(save):
    rgba = np.dstack([PIXELS, 255 * (GREY > 127).astype(np.uint8)])
    expected = np.where(rgba[..., 3:], PIXELS, 255)
    np.testing.assert_array_equal(load_image(save(rgba), binding((6, 5, 3))), expected)
    np.testing.assert_array_equal(load_image(save(rgba), binding((6, 5, 4))), rgba)

    palette = Image.fromarray((GREY > 127).astype(np.uint8))
    palette.putpalette([9, 9, 9, 10, 20, 30])
    loaded = load_image(save(palette, transparency=0), binding((6, 5, 3)))
    np.testing.assert_array_equal(loaded, np.where(rgba[..., 3:], [10, 20, 30], 255))


def test_bad_pictures_and_inputs(save, tmp_path):
    good = save(PIXELS)
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:70])
    (tmp_path / "text.png").write_text("hello")
    for path, target, scaling, message in [
        (tmp_path / "cut.png", binding((6, 5, 3)), "0..1", "cannot read.*cut.png"),
        (tmp_path / "text.png", binding((6, 5, 3)), "0..1", "not a PNG or JPEG"),
        (tmp_path / "absent.png", binding((6, 5, 3)), "0..1", "No such file"),
        (good, binding((1, 640)), "0..1", "not that of one picture"),
        (good, binding((6, 5, 3)), "imagnet", "did you mean 'imagenet'"),
        (good, binding((6, 5, 1)), "imagenet", "three channels"),
        (good, binding((6, 5, 3), "int16"), "full-range", "choose a scaling"),
    ]:
        with pytest.raises(SystolicaError, match=message):
            load_image(path, target, scaling)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("cat\ntench, Tinca tinca\n", ["cat", "tench, Tinca tinca"]),
        ("\ufeffcafé \r\ndog\r\n\r\n", ["café", "dog"]),
        ("0\n1\n2", ["0", "1", "2"]),
        ("10 cents\n50 cents\n", ["10 cents", "50 cents"]),
        ("0  cat\n\n1\tgreat dane\n", ["cat", "great dane"]),
        ("3: dog\n1,cat\n", ["0", "cat", "2", "dog"]),
    ],
)
def test_labels(tmp_path, content, labels):
    (tmp_path / "labels.txt").write_bytes(content.encode())
    assert read_labels(tmp_path / "labels.txt") == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1: it is empty"),
        (b"cat\n\ndog\n", "line 2: it is empty"),
        (b"index,name\n0,cat\n1,dog\n", "line 1: 'index,name' is not an index"),
        (b"0 cat\n0 dog\n", "line 2: the index 0 is repeated"),
        (b"0 cat\n999999999 dog\n", "too large"),
        ("cat".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_labels(tmp_path, content, message):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(SystolicaError, match=message):
        read_labels(tmp_path / "labels.txt")
