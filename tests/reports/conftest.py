import io

import pytest
from PIL import Image

from pretrain.reports.canvas import Canvas


@pytest.fixture(autouse=True)
def _blank_images(monkeypatch, request):
    """Pixels are half of a report's time, and most tests read only the SVG files."""
    if "pixels" not in request.fixturenames:
        Image.new("RGB", (2, 2)).save(blank := io.BytesIO(), "png")
        monkeypatch.setattr(Canvas, "png", lambda _: blank.getvalue())


@pytest.fixture
def pixels():
    """Ask for this to have real PNG files."""
