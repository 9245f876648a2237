import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from helpers import own_data
from PIL import Image

from pretrain.data.kinds import parse_inputs
from pretrain.data.near_duplicates import near_duplicates
from pretrain.data.readers.image_folders import describe_files
from pretrain.data.readers.sources import as_source
from pretrain.errors import UserError
from pretrain.inference.writers import write_images

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (40, 20, 30, 3), dtype=np.uint8)
WHOLE = "data.test_share=0"


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def test_a_folder_of_mixed_files():
    save("d/cat/1 grey.png", np.full((8, 6), 51, np.uint8))
    save("d/cat/2 clear.png", np.zeros((8, 6, 4), np.uint8))
    save("d/dog/3 deep.png", np.full((8, 6), 65535 * 2 // 5, np.uint16))
    save("d/dog/4 large.PNG", np.full((16, 12, 3), (255, 0, 0), np.uint8))
    save("d/loose.bmp", np.zeros((8, 6, 3), np.uint8))
    save("d/dog/cut.jpg", PIXELS[0])
    Path("d/dog/cut.jpg").write_bytes(Path("d/dog/cut.jpg").read_bytes()[:800])
    Path("d/notes.txt").write_text("hello")
    Path("d/cat/._1 grey.png").write_text("a resource fork")
    data = own_data("d", WHOLE)
    colours = data.train.rows.tensor().mean((2, 3))
    expected = [[0.2] * 3, [1] * 3, [0.4] * 3, [1, 0, 0], [0] * 3]
    np.testing.assert_allclose(colours, expected, atol=1e-6)
    assert data.preprocessing.shape == (3, 8, 6)
    np.testing.assert_array_equal(data.train.targets, [0, 0, 1, 1, np.nan])
    assert data.notes[0] == "skipped, not images: 1 of the files"
    assert data.notes[1].startswith(f"skipped, broken or too large: {Path.cwd()}/d/dog/cut.jpg")
    assert "1 images of d are not 8-bit" in data.warnings[0]


def test_train_and_test_folders_are_the_split():
    for k, name in enumerate(["train/a", "train/b", "train/b", "Test/b", "unlabelled", "train"]):
        save(f"d/{name}/{k}.png", PIXELS[k, :, :, 0])
    data = own_data("d")
    assert (data.preprocessing.shape, data.classes) == ((1, 20, 30), ["a", "b"])
    assert (len(data.train.rows), data.label_count, data.test.targets.tolist()) == (5, 3, [1])


def test_photographs_are_turned_upright_and_scaled_down():
    Path("d").mkdir()
    turned = Image.Exif()
    turned[0x0112] = 3
    for k in range(3):
        top_white = np.zeros((300, 600), np.uint8)
        top_white[: 100 + 20 * k] = 255
        Image.fromarray(top_white).save(f"d/{k}.jpg", exif=turned)
    x = own_data("d", WHOLE).train.rows.tensor()
    assert x.shape == (3, 1, 32, 64)
    assert x[..., 0, :].max() < 0.1 < 0.9 < x[..., -1, :].min()


def test_a_portrait_keeps_its_proportions():
    turned = Image.Exif()
    turned[0x0112] = 6
    for suffix in ("jpg", "png", "tif"):
        save(f"portrait.{suffix}", PIXELS[0], exif=turned)
        assert as_source(f"portrait.{suffix}").inputs.shape == (1, 3, 30, 20)


def deep_colour_png(path, planes):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in planes.transpose(1, 2, 0))
    header = b"IHDR" + struct.pack(">IIBBBBB", *planes.shape[:0:-1], 16, 2, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"])
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def pages(path, planes, **options):
    first, *rest = map(Image.fromarray, planes)
    first.save(path, save_all=bool(rest), append_images=rest, **options)


def bands(path, planes):
    colours = "rgb" if len(planes) in (3, 4) else "minisblack"
    tifffile.imwrite(path, planes.transpose(1, 2, 0), photometric=colours, planarconfig="contig")


@pytest.mark.parametrize(
    ("name", "write", "channels", "dtype"),
    [
        ("a.png", pages, 1, "uint16"),
        ("a.png", deep_colour_png, 3, "uint16"),
        ("a.tif", pages, 1, "float32"),
        ("a.tif", pages, 3, "uint8"),
        ("a.tif", lambda *args: pages(*args, compression="tiff_lzw"), 2, "uint16"),
        ("a.tif", bands, 6, "uint16"),
        ("a.tif", bands, 3, "uint16"),
        ("a.tif", bands, 4, "uint8"),
        ("a.tif", bands, 2, "float64"),
    ],
)
def test_every_depth_page_and_band_keeps_its_values(name, write, channels, dtype):
    planes = RNG.integers(0, 1024, (channels, 6, 7)).astype(dtype)
    write(name, planes)
    np.testing.assert_array_equal(as_source(name).inputs[0], planes)


def test_a_model_of_the_first_release_still_gets_eight_bits():
    planes = RNG.integers(0, 65536, (2, 6, 7)).astype("uint16")
    pages("a.tif", planes)
    inputs = parse_inputs({"kind": "images", "shape": [1, 6, 7], "scale": 255})
    np.testing.assert_array_equal(inputs.read("a.tif").inputs[0, 0], (planes[0] / 257).round())


def test_a_dim_band_and_a_hot_pixel_leave_every_channel_its_contrast():
    x = RNG.normal([[[300]], [[30000]]], [[[20]], [[2000]]], (30, 2, 40, 40))
    x[0, 1, 0, 0] = 65535
    np.save("x.npy", x.astype("uint16"))
    data = own_data("x.npy", "data.layout=channels_first", WHOLE)
    prepared = data.train.rows.tensor()
    np.testing.assert_allclose(prepared.std((0, 2, 3)), 1, atol=0.01)
    np.testing.assert_allclose(data.preprocessing.invert(prepared), x.astype("uint16"), atol=0.1)


@pytest.mark.parametrize(
    "layout",
    [
        {"Training/a": "a train", "Training/b": "b train", "Testing/b": "b test"},
        {"train/a": "a train", "test/a": "a test", "pred": " unlabelled", "": " "},
        {"train/a": "a train", "val/a": "a validation", "no_label": " unlabelled"},
        {"s/seg_train/seg_train/a": "a train", "s/seg_test/seg_test/a": "a test"},
        {"train/a/images": "a train", "train/b/images": "b train", "test/images": " test"},
        {"a/train": "a train", "a/test": "a test", "b/train": "b train", "b/test": "b test"},
        {"train/a": "a train", "test/a": "a test", "extra/a": "a ", "figures": " "},
        {"train/train": "train train", "train/car": "car train", "test/train": "train test"},
        {"train": "train ", "car": "car ", "test tube": "test tube "},
        {"2750/a": "a ", "2750/b/more": "b ", "2750/unlabeled/x": " unlabelled"},
    ],
)
def test_published_layouts(layout):
    frame = describe_files([Path(folder, "1.png") for folder in layout])
    assert [f"{label} {part}" for _, label, part in frame.to_numpy()] == list(layout.values())


def test_test_images_without_labels_are_not_the_test_rows():
    for k in range(30):
        save(f"d/{['train/a', 'train/b', 'test'][k % 3]}/{k}.png", PIXELS[k])
    data = own_data("d")
    assert (len(data.scored.rows), len(data.train.rows)) == (4, 26)
    assert "test images of d have no labels" in data.warnings[0]
    assert "has no labels, so nothing is scored" in own_data("d/test").warnings[0]


@pytest.mark.parametrize("name", ["{}.png", "{}", "train/{}.png", "C:\\data\\train\\{}.PNG"])
def test_a_table_of_labels_is_joined_on_the_file_names(name):
    for k in range(8):
        save(f"d/{'train' if k < 6 else 'test'}/{k % 6}.png", PIXELS[k])
    rows = [f"{k % 2},{name.format(k)}" for k in (4, 1, 0, 3, 9)]
    Path("labels.csv").write_text("\n".join(["sick,image", *rows]))
    data = own_data("d", "data.target=labels.csv", WHOLE)
    np.testing.assert_array_equal(data.train.targets, [np.nan, np.nan, 0, 1, np.nan, 1, 0, np.nan])
    assert "1 rows of labels.csv name no image" in data.warnings[0]


def test_a_table_with_several_columns_needs_its_target_named():
    for k in range(20):
        save(f"d/{k}.png", PIXELS[k])
    rows = [f"{k}.png,{'ab'[k % 2]},p{k // 4}" for k in range(20)]
    Path("labels.csv").write_text("\n".join(["file,finding,patient", *rows]))
    with pytest.raises(UserError, match=r"data\.label_file"):
        own_data("d", "data.target=labels.csv")
    data = own_data("d", "data.label_file=labels.csv", "data.target=finding", "data.group=patient")
    assert (data.classes, len(set(data.test.units))) == (["a", "b"], 1)


def test_a_name_that_is_not_utf8_is_spelled_out():
    for k, name in enumerate([b"d/caf\xe9/\xff.png", b"d/tea/1.png"]):
        save(os.fsdecode(name), PIXELS[k])
    assert as_source("d").files == ["caf\\xe9/\\xff.png", "tea/1.png"]


def test_a_dataset_of_pictures_is_read_once_and_brought_to_one_size():
    class Pictures(torch.utils.data.Dataset):
        reads = 0

        def __len__(self):
            return 3

        def __getitem__(self, k):
            self.reads += 1
            return Image.fromarray(PIXELS[k]).resize((30, 20) if k else (900, 600)), k

    pictures = Pictures()
    source = as_source(pictures)
    np.testing.assert_array_equal(source.inputs[1:], PIXELS[1:3].transpose(0, 3, 1, 2))
    assert (pictures.reads, source.annotations.text("y").tolist()) == (3, ["0", "1", "2"])


def test_copies_saved_again_stay_together_and_similar_images_do_not(digits):
    for k in range(30):
        picture = np.asarray(Image.fromarray(PIXELS[k, :4, :4]).resize((24, 24)))
        for quality in (95, 85, 75):
            save(f"d/{'ab'[k % 2]}/{k:02}_{quality}.jpg", picture, quality=quality)
    data = own_data("d")
    for split in (data.train, data.test):
        assert set(np.bincount(split.ids // 3)) == {0, 3}
    distinct = as_source(digits.train.rows.tensor())
    assert len(set(near_duplicates([distinct]))) > 0.995 * len(distinct)


@pytest.mark.parametrize(("dtype", "low"), [("uint16", 0), ("int16", -1000)])
def test_deep_images_that_are_written_back_read_the_same(dtype, low):
    Path("deep").mkdir()
    pixels = np.random.default_rng(0).integers(low, 1000, (3, 8, 8)).astype(dtype)
    for k, image in enumerate(pixels):
        tifffile.imwrite(f"deep/{k}.tif", image)
    source = as_source("deep")
    write_images(Path("again"), source.in_own_form(source.inputs), source.files)
    np.testing.assert_array_equal(as_source("again", like=source.form).inputs[:, 0], pixels)
