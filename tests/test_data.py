import gzip
import pickle
import struct
from urllib.error import URLError

import numpy as np
import pytest
import torch
import torchvision
from helpers import CPU, configure
from scipy import ndimage
from scipy.io import savemat

from pretrain.config.data import HintsConfig
from pretrain.data.augmentation import augment_images
from pretrain.data.batches import batch_indices
from pretrain.data.load import load_corpus
from pretrain.data.readers.named import IDX_FILES, read_idx, read_named
from pretrain.data.splits import hold_out, label_order
from pretrain.errors import UserError
from pretrain.seeding import stream

SEEDS = pytest.mark.parametrize("seed", range(20))


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@SEEDS
def test_budgets_start_with_every_class_and_then_follow_the_proportions(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 200, rng.integers(2, 8))
    labels = np.concatenate([np.repeat(np.arange(len(sizes)), sizes), np.full(30, np.nan)])
    targets = torch.tensor(rng.permutation(labels))
    order = label_order(targets, True, stream(seed))
    assert sorted(order.tolist()) == (~targets.isnan()).nonzero()[:, 0].tolist()
    for budget in range(len(sizes), len(order), 7):
        counts = targets[order[:budget]].long().bincount().numpy()
        assert len(counts) == len(sizes)
        assert counts.min() >= 1
        if budget * sizes.min() >= sizes.sum():
            assert np.abs(counts - budget * sizes / sizes.sum()).max() < 2


@SEEDS
def test_holding_out_partitions_the_rows(seed):
    rows = 2 + 13 * seed
    kept, held = hold_out(rows, rows // 3, stream(seed))
    assert len(held) == rows // 3
    assert sorted([*kept.tolist(), *held.tolist()]) == list(range(rows))


@pytest.mark.parametrize(("rows", "size", "steps"), [(10, 4, 3), (12, 4, 3), (3, 8, 1)])
def test_an_epoch_has_every_row_in_batches_of_one_size(rows, size, steps):
    batches = batch_indices(rows, size, stream(0), CPU)
    epochs = [torch.stack([next(batches) for _ in range(steps)]) for _ in range(4)]
    for epoch in epochs:
        assert epoch.unique().tolist() == list(range(rows))
        assert all(len(batch.unique()) == min(rows, size) for batch in epoch)
    assert any(not torch.equal(epochs[0], epoch) for epoch in epochs)


def hinted_spot(**hints):
    """Where a spot 6 pixels right of the centre of a wide image goes, as (rows, columns)."""
    images = torch.zeros(400, 1, 21, 41)
    images[..., 9:12, 25:28] = 1
    settings = HintsConfig(**{"shift": 0, "rotate": 0, "scale": 0, "flip": False} | hints)
    moved = augment_images(images, settings, stream(0))
    return (np.array([ndimage.center_of_mass(image[0].numpy()) for image in moved]) - (10, 20)).T


def test_shifts_are_a_share_of_each_side():
    down, across = hinted_spot(shift=0.1)
    assert np.abs(down).max() == pytest.approx(2.1, abs=0.05)
    assert np.abs(across - 6).max() == pytest.approx(4.1, abs=0.1)


def test_rotation_is_rigid_on_an_image_that_is_not_square():
    down, across = hinted_spot(rotate=60)
    np.testing.assert_allclose(np.hypot(down, across), 6, atol=0.1)
    assert np.degrees(np.abs(np.arctan2(down, across))).max() == pytest.approx(60, abs=1.5)


def test_scaling_and_flipping():
    across = hinted_spot(scale=0.25)[1]
    assert (across.min(), across.max()) == pytest.approx((4.5, 7.5), abs=0.15)
    across = hinted_spot(flip=True)[1]
    np.testing.assert_allclose(np.abs(across), 6, atol=1e-3)
    assert 150 < (across < 0).sum() < 250


def test_a_share_of_the_images_stays_clean():
    images = torch.rand(2000, 3, 6, 6)
    strong = {"elastic": 0.1, "crop": 0.5, "colour": 0.5, "cutout": 0.5, "clean": 0.3}
    settings = HintsConfig(shift=0.1, rotate=20, scale=0.1, flip=False, **strong)
    changes = (augment_images(images, settings, stream(0)) - images).abs().amax((1, 2, 3))
    assert (changes < 1e-4).float().mean().item() == pytest.approx(0.3, abs=0.03)


def test_a_crop_enlarges_and_stays_inside_the_image():
    ramp = torch.linspace(0, 1, 200).expand(300, 1, 4, 200)
    settings = HintsConfig(shift=0, rotate=0, scale=0, flip=False, crop=0.6)
    lines = augment_images(ramp, settings, stream(0))[:, 0, 0]
    kept = lines[:, -1] - lines[:, 0]
    assert (kept.min(), kept.max()) == pytest.approx((0.4, 1), abs=0.02)
    assert (lines[:, 1:-1].diff() > 0).all()


def test_an_elastic_warp_moves_a_spot_a_little_either_way():
    down, across = hinted_spot(elastic=0.02)
    assert abs(down.mean()) + abs(across.mean() - 6) < 0.2
    assert 0.1 < down.std() < across.std() < 1.5


def test_a_cutout_blanks_one_square_and_colour_keeps_the_range():
    still = HintsConfig(shift=0, rotate=0, scale=0, flip=False)
    blank = augment_images(torch.ones(200, 3, 20, 20), still.but(cutout=0.5), stream(0)) == 0
    assert (blank[:, 0].sum((1, 2)).min() >= 25) and blank[:, 0].sum((1, 2)).max() == 100
    images = torch.rand(50, 3, 6, 6)
    changed = augment_images(images, still.but(colour=0.4), stream(0))
    assert images.min() <= changed.min() < changed.max() <= images.max()
    assert 0.05 < (changed.mean((1, 2, 3)) / images.mean((1, 2, 3))).std() < 0.4


@SEEDS
def test_an_idx_file_reads_back_and_a_cut_one_is_named(seed, tmp_path):
    rng = np.random.default_rng(seed)
    array = rng.integers(0, 256, rng.integers(1, 9, rng.integers(1, 4)), dtype=np.uint8)
    path = tmp_path / ("rows.gz" if seed % 2 else "rows")
    content = gzip.compress(idx_bytes(array)) if seed % 2 else idx_bytes(array)
    path.write_bytes(content)
    np.testing.assert_array_equal(read_idx(path), array)
    path.write_bytes(content[: rng.integers(len(content))])
    with pytest.raises(UserError, match=r"rows.* is damaged"):
        read_idx(path)


def load_named(name, root):
    return load_corpus(configure().data.but(name=name, root=root)).holdout()


def write_idx_set(folder, labels):
    pixels = np.arange(len(labels) * 20, dtype=np.uint8).reshape(-1, 4, 5)
    labels = np.array(labels, np.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    for stem, array in zip(IDX_FILES, (pixels, labels, pixels[:2], labels[:2]), strict=True):
        (folder / f"{stem}.gz").write_bytes(gzip.compress(idx_bytes(array)))
    return pixels


def test_a_set_prefers_its_own_folder_and_refuses_the_files_of_the_other(tmp_path):
    write_idx_set(tmp_path, [5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5])
    with pytest.raises(UserError, match="holds the files of MNIST"):
        read_named("fashion_mnist", tmp_path)
    write_idx_set(tmp_path / "FashionMNIST/raw", [9, 0, 0, 3])
    firsts = [read_named(name, tmp_path).train.labels[0] for name in ("mnist", "fashion_mnist")]
    assert firsts == [5, 9]


@pytest.mark.parametrize("name", ["MNIST", "CIFAR10"])
def test_a_missing_set_can_be_refused_without_a_download(name, tmp_path, monkeypatch):
    monkeypatch.setattr(getattr(torchvision.datasets, name), "download", lambda _: pytest.fail(""))
    with pytest.raises(UserError, match="could not find"):
        read_named(name.lower(), tmp_path, download=False)


@pytest.mark.parametrize("folder", [".", "MNIST/raw"])
def test_mnist_files_from_any_source_load(folder, tmp_path):
    pixels = write_idx_set(tmp_path / folder, range(6))
    data = load_named("mnist", tmp_path)
    np.testing.assert_allclose(data.train.rows.tensor()[:, 0], pixels / 255, rtol=1e-6)
    assert data.test.targets.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "kind", "file"),
    [
        ("mnist", "MNIST", "t10k-labels-idx1-ubyte.gz"),
        ("fashion_mnist", "FashionMNIST", "train-images-idx3-ubyte.gz"),
        ("cifar10", "CIFAR10", "cifar-10-python.tar.gz"),
        ("svhn", "SVHN", "train_32x32.mat"),
        ("stl10", "STL10", "stl10_binary.tar.gz"),
    ],
)
def test_a_failed_download_says_which_files_to_put_where(
    name, kind, file, command, monkeypatch, tmp_path
):
    def offline(self):
        raise URLError("no network")

    monkeypatch.setattr(getattr(torchvision.datasets, kind), "download", offline)
    done = command("run", f"data={name}", "data.root=my sets")
    assert done.status == 2
    assert file in done.err
    assert str(tmp_path / "my sets") in done.err


def write_cifar10(root, pixels, labels):
    folder = root / "cifar-10-batches-py"
    folder.mkdir()
    batch = {"data": pixels.reshape(len(pixels), -1), "labels": labels.tolist()}
    for name in [*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"]:
        (folder / name).write_bytes(pickle.dumps(batch))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))


def write_svhn(root, pixels, labels):
    for part in ("train", "test"):
        content = {"X": pixels.transpose(2, 3, 1, 0), "y": np.where(labels, labels, 10)[:, None]}
        savemat(root / f"{part}_32x32.mat", content)


def write_stl10(root, pixels, labels):
    folder = root / "stl10_binary"
    folder.mkdir()
    for part in ("train", "test", "unlabeled"):
        pixels.transpose(0, 1, 3, 2).tofile(folder / f"{part}_X.bin")
        (labels + 1).astype(np.uint8).tofile(folder / f"{part}_y.bin")
    (folder / "class_names.txt").write_text("\n".join("abcdefghij"))


@pytest.mark.parametrize(
    ("name", "write", "side", "unlabelled"),
    [("cifar10", write_cifar10, 32, 0), ("svhn", write_svhn, 32, 0), ("stl10", write_stl10, 96, 4)],
)
def test_colour_sets_load_from_files_in_their_own_format(
    name, write, side, unlabelled, tmp_path, monkeypatch
):
    module = getattr(torchvision.datasets, name.replace("cifar10", "cifar"))
    monkeypatch.setattr(module, "check_integrity", lambda *_: True)
    monkeypatch.setattr(getattr(module, name.upper()), "download", lambda self: None)
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3, side, side), dtype=np.uint8)
    write(tmp_path, pixels, np.array([0, 3, 9, 1]))
    data = load_named(name, tmp_path)
    np.testing.assert_allclose(data.test.rows.tensor(), pixels / 255, rtol=1e-6)
    assert data.test.targets.tolist() == [0, 3, 9, 1]
    assert len(data.classes) == 10
    assert data.train.targets.isnan().sum() == unlabelled
