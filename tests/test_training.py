import copy
import json
import re
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import yaml
from fitting import fitted
from helpers import BRIEF, QUICK, configure, pretrained, run, same, untrained, weights
from torch import nn

from pretrain.config.compose import CONFIGS
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.ae import Autoencoder
from pretrain.seeding import Streams
from pretrain.training import hardware, inputs, plan
from pretrain.training.checkpoints import Checkpoint
from pretrain.training.fit import Run, fit
from pretrain.training.job import Callback, Feed, Job, Rate
from pretrain.training.loop import train
from pretrain.training.optimiser import Optimiser, penalties
from pretrain.training.pretraining import pretrain
from pretrain.training.stage_id import StageId

NORMED = ("net.widths=[4,6]", "net.dense=[8]", "net.batch_norm=true", "labels=50", *BRIEF)


def test_a_layerwise_stage_moves_one_block_only(digits):
    config, model = untrained(digits, "family=dae", *NORMED)
    states = []

    class Hasher(Callback):
        def begin(self, stage, steps):
            states.append({name: t.clone() for name, t in model.stack.state_dict().items()})

    pretrain(model, config, digits, Hasher())
    states.append(model.stack.state_dict())
    for stage in range(3):
        moved = [not same(states[stage], states[stage + 1], f"{block}.") for block in range(3)]
        assert moved == [block == stage for block in range(3)]


@pytest.mark.parametrize(("freeze", "frozen"), [(0, 0), (1, 1), ("all", 3)])
def test_finetuning_moves_only_what_is_not_frozen(freeze, frozen, digits, tmp_path):
    run(digits, tmp_path / "a", "family=ae", *NORMED, f"finetune.freeze={freeze}")
    before, after = weights(tmp_path / "a", "pretrained"), weights(tmp_path / "a")
    assert [same(before, after, f"stack.{k}.") for k in range(3)] == [k < frozen for k in range(3)]
    assert after["head.weight"].any()


def test_finetuning_starts_from_the_pretrained_weights_at_the_encoders_own_rate(digits, tmp_path):
    run(digits, tmp_path / "a", "family=ae", *QUICK, "finetune.encoder_lr=1e-7")
    before, after = weights(tmp_path / "a", "pretrained"), weights(tmp_path / "a")
    assert 0 < (after["stack.0.linear.weight"] - before["stack.0.linear.weight"]).abs().max() < 1e-5
    assert after["head.weight"].abs().max() > 1e-3


def test_stored_codes_train_like_recomputed_ones(digits, monkeypatch):
    stored = pretrained(digits, "family=dae", *QUICK, "layerwise.epochs=3")
    monkeypatch.setattr(inputs, "MAX_STORED_BYTES", 0)
    recomputed = pretrained(digits, "family=dae", *QUICK, "layerwise.epochs=3")
    torch.testing.assert_close(stored.state_dict(), recomputed.state_dict(), atol=1e-4, rtol=0)


def test_norms_describe_clean_inputs_after_denoising(digits):
    model = pretrained(digits, "family=dae", *QUICK, "net.batch_norm=true")
    block = model.stack.blocks[0]
    mean = block.linear(digits.train.rows.tensor().flatten(1)).mean(0)
    torch.testing.assert_close(block.norm.running_mean, mean, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    "setting",
    [
        "finetune.dropout=0",
        "finetune.l2=0.01",
        "finetune.weight_elimination=0.01",
        "finetune.weight_decay=1",
        "finetune.input_noise=0.2",
        "finetune.label_smoothing=0",
        "finetune.optimizer=sgd",
        "finetune.schedule=constant",
        "finetune.hints=false",
        "layerwise.hints=true",
        "layerwise.l2=0.01",
        "layerwise.clip=0.01",
        "precision=bf16",
    ],
)
def test_each_setting_reaches_the_weights(setting, digits, tmp_path):
    run(digits, tmp_path / "a", *QUICK)
    run(digits, tmp_path / "b", *QUICK, setting)
    assert not same(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_bf16_learns_as_fp32_does(digits):
    settings = ("family=ae", *QUICK, "layerwise.epochs=5")
    errors = [
        fitted(digits, *settings, f"precision={precision}").stages[0].held_out["squared_error"]
        for precision in ("fp32", "bf16")
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


def test_the_penalties_by_hand():
    settings = configure().finetune.but(l2=0.1, weight_elimination=2, elimination_scale=2)
    found = penalties([torch.tensor([[0.0, 2.0]]), torch.tensor([[-4.0]])], settings)
    assert found["l2"].item() == pytest.approx(0.1 * 20)
    assert found["weight_elimination"].item() == pytest.approx(2 * (4 / 8 + 16 / 20))


def fit_line(validate=None, **settings):
    """Least squares through the product's loop, on one batch so that each epoch is a step."""
    x, y, line = torch.randn(40, 3), torch.randn(40, 1), nn.Linear(3, 1, bias=False)
    config = configure(*BRIEF, "precision=fp32")
    stage = config.layerwise.but(batch_size=40, **settings)

    def loss(batch):
        return {"error": (line(batch.x) - y[batch.index]).square().mean()}

    parts = [Rate(line, stage.lr)], [Feed(Rows(x), 40)], loss, Streams.of(config)
    job = Job(StageId("layerwise"), stage, 40, *parts, validate=lambda: validate(line))
    return x, y, line, train(job, config, "fp32", Callback(), Checkpoint())[0]


@pytest.mark.parametrize("momentum", [0, 0.8])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_optimiser_takes_torchs_steps(optimizer, momentum):
    ours = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
    theirs, x = copy.deepcopy(ours), torch.randn(9, 4)
    settings = configure().finetune.but(optimizer=optimizer, momentum=momentum, weight_decay=0.3)
    settings = settings.but(clip=0.05)
    mine = Optimiser([Rate(ours[0], 0.1), Rate(ours[2], 0.02)], settings, x.device)
    groups = [
        {"params": [getattr(theirs[k], name)], "lr": lr / 2, "weight_decay": decay}
        for k, lr in ((0, 0.1), (2, 0.02))
        for name, decay in (("weight", 0.3), ("bias", 0))
    ]
    if optimizer == "adam":
        stock = torch.optim.AdamW(groups, betas=(float(momentum), 0.999))
    else:
        stock = torch.optim.SGD(groups, momentum=momentum)
    mine.set_rates(0.5)
    for _ in range(5):
        stock.zero_grad()
        for net, stepper in ((ours, mine), (theirs, stock)):
            net(x).square().mean().backward()
            if stepper is stock:
                nn.utils.clip_grad_norm_(net.parameters(), 0.05)
            stepper.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_loop_with_l2_reaches_the_ridge_solution(optimizer):
    x, y, line, _ = fit_line(epochs=400, lr=0.05, l2=0.5, optimizer=optimizer)
    ridge = torch.linalg.solve(x.T @ x / 40 + 0.5 * torch.eye(3), x.T @ y / 40)
    torch.testing.assert_close(line.weight.detach().T, ridge, atol=1e-4, rtol=0)


def test_early_stopping_waits_out_its_patience_and_restores_the_best_weights():
    losses, seen = iter([3, 1, 2, 2, 0]), []

    def validate(line):
        seen.append(line.weight.clone())
        return next(losses)

    _, _, line, curve = fit_line(validate, epochs=1000, patience=2)
    assert [point["validation"] for point in curve] == [3, 1, 2, 2]
    assert torch.equal(line.weight, seen[1])


def test_a_diverging_vae_stops_and_keeps_its_last_good_weights(command):
    done = command("run", "family=vae", *QUICK, "stages=[layerwise,finetune]", "layerwise.lr=1000")
    assert done.status == 1
    assert "layerwise, block 1, by epoch 1" in done.err
    assert done.result["status"] == "failed"
    assert not (done.folder / "model.safetensors").exists()
    assert all(tensor.isfinite().all() for tensor in weights(done.folder, "checkpoint").values())


def test_pretraining_can_stop_early_on_its_held_out_rows(digits, tmp_path):
    settings = ("layerwise.epochs=200", "layerwise.patience=1", "layerwise.lr=0.5")
    result = run(digits, tmp_path / "a", *QUICK, *settings).result
    curve = json.loads((tmp_path / "a" / "curves.json").read_text())["layerwise_1"]
    assert result["stages"][0]["steps"] < 1000
    assert curve[-1]["validation"] >= min(point.get("validation", 1e9) for point in curve[:-1])


def test_fp32_products_keep_their_digits_whichever_library_takes_them():
    a, b = torch.randn(2, 300, 300)
    with hardware.configured(configure(*BRIEF)):
        torch.testing.assert_close((a @ b).double(), a.double() @ b.double(), rtol=0, atol=5e-4)
    assert torch.get_float32_matmul_precision() == "highest"


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "state",
    [torch.no_grad, torch.inference_mode, float64_by_default, lambda: torch.autocast("cpu")],
)
def test_the_callers_torch_state_changes_nothing(state, digits):
    expected = fitted(digits, *QUICK).outputs
    with state():
        assert torch.equal(fitted(digits, *QUICK).outputs, expected)


@pytest.mark.parametrize(
    "fault", [torch.OutOfMemoryError("full"), RuntimeError("CUDA error: out of memory")]
)
@pytest.mark.parametrize("stages", ["[layerwise,finetune]", "[joint]"])
def test_running_out_of_memory_is_not_the_methods_failure(fault, stages, digits, monkeypatch):
    def loss(*_):
        raise fault

    monkeypatch.setattr(Autoencoder, "loss", loss)
    config = plan.resolve(configure("family=ae", *QUICK, f"stages={stages}"), digits)
    with pytest.raises(type(fault)):
        list(fit([Run(config, digits)]))


def test_a_familys_loss_is_at_most_six_frames_below_fit(digits, monkeypatch):
    depths, loss = [], Autoencoder.loss

    def counted(family, batch):
        package = str(Path(plan.__file__).parents[1])
        depths.append(sum(f.filename.startswith(package) for f in traceback.extract_stack()))
        return loss(family, batch)

    monkeypatch.setattr(Autoencoder, "loss", counted)
    fitted(digits, "family=ae", *QUICK)
    assert 0 < max(depths) < 6


def test_a_gpu_that_torch_has_no_kernels_for_is_refused(monkeypatch):
    answers = {"is_available": True, "device_count": 1, "get_device_name": "GTX 1080"}
    answers |= {"get_device_capability": (6, 1), "get_arch_list": ["sm_75", "sm_90a", "sm_120"]}
    for name in answers:
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: answers[name])
    with pytest.raises(UserError, match=r"GTX 1080.*device=cpu"):
        hardware.choose_device("auto")
    answers["get_device_capability"] = (8, 9)
    assert hardware.choose_device("auto").type == "cuda"


def test_steps_beside_other_epochs_are_refused_and_a_plan_resolves_to_itself(digits):
    with pytest.raises(UserError, match=r"finetune\.steps=50 and finetune\.epochs=3"):
        plan.resolve(configure(*QUICK, "finetune.steps=50"), digits)
    resolved = plan.resolve(configure(*QUICK, "finetune.steps=51", "finetune.epochs=auto"), digits)
    assert plan.planned_steps(resolved, digits)[1] == 51
    assert plan.resolve(resolved, digits) == resolved


@pytest.mark.parametrize(
    ("setting", "threads"), [("family=dae", 1), ("net.widths=[256,256]", 7), ("threads=3", 3)]
)
def test_only_a_large_job_takes_every_thread(setting, threads, digits, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    assert plan.resolve(configure(setting), digits).threads == threads


def test_the_manual_gives_every_key_of_the_stages_with_its_default():
    sections = yaml.safe_load((CONFIGS / "training.yaml").read_text())
    sections["hints"] = yaml.safe_load((CONFIGS / "hints" / "affine.yaml").read_text())
    documented, under = {}, []
    for line in (
        (Path(__file__).parents[1] / "docs" / "training.md").read_text("utf-8").splitlines()
    ):
        first, second, *_ = [*line.split("|")[1:], "", ""]
        names = re.findall("`(.*?)`", first)
        if first.startswith(" Under") or not line.startswith("|"):
            under = names
            continue
        # A row has one value for each of its keys, or else one for each section or for all.
        values = second.replace("`", "").split(",")
        for k, name in enumerate(names):
            for s, section in enumerate(under):
                value = values[k] if len(names) > 1 else values[s % len(values)]
                documented[section, name] = yaml.safe_load(value)
    # PyYAML reads 3e-3 as text.
    numbers = {"3e-3": 0.003, "5e-3": 0.005}
    expected = {
        (s, key): numbers.get(v, v) for s, keys in sections.items() for key, v in keys.items()
    }
    assert documented == expected
