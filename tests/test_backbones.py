import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import configure, own_data
from PIL import Image
from safetensors.torch import save_file

from pretrain.data.backbones import features, hub
from pretrain.data.kinds import fit_inputs, parse_inputs
from pretrain.data.readers.sources import as_source
from pretrain.errors import UserError

timm = pytest.importorskip("timm")
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 96, 96, 3), dtype=np.uint8)
OWN = ["data.backbone=net", "data.test_share=0", "data.image_size=8"]


@pytest.fixture
def network():
    """A tiny timm model in the folder `net`, and images in the folder `d`."""
    model = timm.create_model("test_resnet", num_classes=0).eval()
    settings = {"input_size": [3, 96, 96], "mean": [0.5, 0.4, 0.3], "std": [0.2] * 3}
    config = {"architecture": "test_resnet", "num_classes": 0, "pretrained_cfg": settings}
    for folder in ("net", "d"):
        Path(folder).mkdir()
    Path("net/config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), "net/model.safetensors")
    for k, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"d/{k:02}.png")
    return model


def saved_and_opened(inputs):
    features._encoder.cache_clear()
    return parse_inputs(json.loads(inputs.model_dump_json()))


def test_the_model_sees_the_files_at_its_own_size_and_scale(network):
    inputs = saved_and_opened(own_data("d", *OWN).preprocessing)
    x = (torch.tensor(PIXELS) / 255 - torch.tensor([0.5, 0.4, 0.3])) / 0.2
    expected = network(x.permute(0, 3, 1, 2)).detach()
    for data in ("d", PIXELS):
        np.testing.assert_allclose(inputs.values(inputs.read(data)), expected, atol=1e-4)


def test_features_are_computed_again_only_if_a_file_or_the_cache_changed(network, monkeypatch):
    computed, compute = [], features.Backbone._computed
    monkeypatch.setattr(features, "CHUNK_ROWS", 4)
    monkeypatch.setattr(
        features.Backbone, "_computed", lambda *args: computed.append(1) or compute(*args)
    )
    with features.extracting(cache=Path("cache")):
        first, second = (own_data("d", *OWN).train.rows.tensor() for _ in range(2))
        assert (len(computed), torch.equal(first, second)) == (3, True)
        damaged = next(Path("cache").iterdir())
        damaged.write_bytes(damaged.read_bytes()[:300] + bytes(50) + damaged.read_bytes()[350:])
        assert torch.equal(own_data("d", *OWN).train.rows.tensor(), first)
        Image.fromarray(255 - PIXELS[0]).save("d/00.png")
        own_data("d", *OWN)
    assert len(computed) == 5


def test_other_weights_and_pickles_are_refused(network):
    inputs = saved_and_opened(own_data("d", *OWN).preprocessing)
    save_file({k: v + 1 for k, v in network.state_dict().items()}, "net/model.safetensors")
    with pytest.raises(UserError, match="missing or has changed"):
        inputs.values(inputs.read("d"))
    Path("net/model.safetensors").rename("net/pytorch_model.bin")
    with pytest.raises(UserError, match="pickles are not loaded"):
        own_data("d", *OWN)


def test_a_saved_run_and_a_report_download_nothing(network, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("asked"))
    inputs = own_data("d", *OWN).preprocessing
    inputs = saved_and_opened(inputs.but(backbone=inputs.backbone.but(name="some/model")))
    with pytest.raises(UserError, match="hf download some/model --revision"):
        inputs.values(inputs.read("d"))
    with features.extracting(download=False), pytest.raises(UserError, match="not on this machine"):
        own_data("d", "data.backbone=some/model")


def public_features(name, data, columns):
    try:
        hub.find(name, download=True)
    except UserError as error:
        pytest.skip(str(error))
    source = as_source(data)
    inputs = fit_inputs(source, configure().data.but(backbone=name), columns, np.arange(4))
    found = torch.tensor(saved_and_opened(inputs).values(source))
    return torch.cdist(found, found).fill_diagonal_(torch.inf).argmin(1).tolist()


def test_a_public_image_model_pairs_views_of_one_photograph():
    from sklearn.datasets import load_sample_images

    views = [x[:, k : k + 400] for x in load_sample_images().images for k in (0, 200)]
    pictures = list(map(Image.fromarray, views))
    assert public_features("timm/resnet18.a1_in1k", pictures, {}) == [1, 0, 3, 2]


def test_a_public_text_model_pairs_sentences_of_one_meaning():
    texts = ["A puppy barks.", "Shares fell sharply today.", "The dog is loud", "stocks drop"]
    name = "sentence-transformers/all-MiniLM-L6-v2"
    assert public_features(name, texts, {"text": "text"}) == [2, 3, 0, 1]

    source = as_source(["one two", "one two three", "one two three four"])
    config = configure().data.but(backbone=name, max_tokens=5)
    fit_inputs(source, config, {"text": "text"}, np.arange(3)).values(source)
    assert "1 of 3 rows were cut" in source.notes[-1]
