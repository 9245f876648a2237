"""Running a frozen model: images through timm, and sentences through transformers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from pretrain.data.backbones.hub import library, read_config
from pretrain.errors import UserError, one_line

BATCH_ROWS = 32
# Larger inputs cost much more time than they gain, and so does enlarging a small image further.
MAX_SIDE, SMALL_SIDE = 224, 160


def kind_of(folder: Path) -> str | None:
    """What the model in `folder` takes: "image", "text", or None if it is of neither library."""
    if "architecture" in read_config(folder):
        return "image"
    tokenizers = ("tokenizer.json", "tokenizer_config.json", "vocab.txt")
    return "text" if any((folder / name).is_file() for name in tokenizers) else None


def default_side(folder: Path, longest: int) -> int:
    """The size at which images are shown to the model, if their longer side is `longest`."""
    settings = read_config(folder).get("pretrained_cfg", {})
    own = settings.get("input_size", [MAX_SIDE])[-1]
    # Only a transformer of plain patches is sure to take a smaller size than its own.
    if settings.get("fixed_input_size") and not _takes_any_size(folder):
        return own
    return min(own, SMALL_SIDE if 2 * longest <= SMALL_SIDE else MAX_SIDE)


def _takes_any_size(folder: Path) -> bool:
    return read_config(folder)["architecture"].startswith(("vit_", "deit"))


class ImageEncoder:
    def __init__(self, folder: Path, side: int, device: torch.device) -> None:
        timm = library("timm")
        options = {"img_size": side} if _takes_any_size(folder) else {}
        with _loading(folder):
            # With this file present, timm looks at no other.
            (folder / "model.safetensors").stat()
            model = timm.create_model(f"local-dir:{folder}", pretrained=True, **options)
            model.reset_classifier(0)
        self.model, self.device = model.eval().to(device), device
        self.mean, self.spread = (
            torch.tensor(model.pretrained_cfg[key], device=device).view(-1, 1, 1)
            for key in ("mean", "std")
        )

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """From grey or colour images of the model's size, between 0 and 1."""
        return self.model((images.to(self.device) - self.mean) / self.spread).cpu()


class TextEncoder:
    def __init__(self, folder: Path, max_tokens: int, device: torch.device) -> None:
        transformers = library("transformers")
        transformers.logging.disable_progress_bar()
        safely = {"trust_remote_code": False, "local_files_only": True}
        with _loading(folder):
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safely)
            model = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, **safely)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.max_tokens = min(max_tokens, self.tokenizer.model_max_length)
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.model, self.device = model.float().eval().to(device), device

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """The mean of the last layer over each text's tokens."""
        # Texts of like length share a batch, so that little of it is padding.
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
        means = []
        for batch in order.split(BATCH_ROWS):
            tokens = self.tokenizer(
                [texts[k] or " " for k in batch.tolist()],
                padding=True,
                truncation=True,
                max_length=self.max_tokens,
                return_tensors="pt",
            ).to(self.device)
            mask = tokens["attention_mask"][..., None]
            means.append((self.model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(means).cpu()[order.argsort()]

    def cuts(self, texts: Sequence[str]) -> list[bool]:
        """Whether each text has more tokens than the model is shown."""
        tokens = self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens + 1)
        return [len(ids) > self.max_tokens for ids in tokens["input_ids"]]


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    # Building a model draws random weights, which must not move the caller's random numbers.
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"cannot load the backbone in {folder} ({one_line(error)[:200]})"
        ) from error
