import numpy as np
from scipy.stats import kstest

from pretrain.data.readers.variations import noisy_background, rotated


def test_noise_fills_the_background_and_leaves_the_stroke():
    pixels = np.zeros((50, 1, 8, 8), np.uint8)
    pixels[:, :, 3] = 255
    noisy = noisy_background(pixels, "train")
    assert (noisy[:, :, 3] == 255).all()
    assert kstest((noisy[:, :, 4:].ravel() + 0.5) / 256, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(noisy, noisy_background(pixels, "train"))
    assert (noisy != noisy_background(pixels, "test")).mean() > 0.8


def test_a_dot_is_turned_about_the_centre_by_a_uniform_angle():
    pixels = np.zeros((2500, 1, 15, 15), np.uint8)
    pixels[:, :, 6:9, 11:14] = 200
    turned = rotated(pixels, "train")[:, 0].astype(float)
    offsets = np.arange(15) - 7
    centres = (turned * (offsets + 1j * offsets[:, None])).sum((1, 2)) / turned.sum((1, 2))
    np.testing.assert_allclose(abs(centres), 5, atol=0.1)
    assert kstest(np.angle(centres) / (2 * np.pi) + 0.5, "uniform").pvalue > 0.01
