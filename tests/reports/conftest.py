import pytest

from pretrain.reports import canvas


@pytest.fixture(autouse=True)
def _coarse_images(monkeypatch):
    """Pixels are much of a report's time, and the tests read the SVG files."""
    monkeypatch.setattr(canvas, "DPI", 30)
