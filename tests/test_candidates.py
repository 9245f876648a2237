"""Fine-tuning on tables: candidates, and training them as one computation."""

from dataclasses import replace

import pytest
import torch
from fitting import fitted, planned
from helpers import BRIEF, dataset

from pretrain.errors import RunFailed
from pretrain.training import checkpoints, supervised
from pretrain.training.fit import fit
from pretrain.training.job import Callback
from pretrain.training.network import predictor_for
from pretrain.training.store import SavedState, StageStore

SMALL = (*BRIEF, "family=none", "net.widths=[16,12]", "finetune.epochs=10")


def table(rows=170, classes=3, seed=0):
    x = torch.randn(rows, 6, generator=torch.Generator().manual_seed(seed)) + 1
    return dataset(x, x[:, :classes].argmax(1) if classes else x[:, 0] - x[:, 1], classes)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (3, ()),
        (None, ("finetune.optimizer=sgd", "net.activation=tanh")),
        (3, ("finetune.consistency=1", "finetune.confidence=0.3", "net.standardise=false")),
        (None, ("finetune.consistency=1", "finetune.shortcut=false")),
    ],
)
def test_stacked_networks_train_as_each_does_alone(classes, options, monkeypatch):
    stacked = fitted(table(classes=classes), *SMALL, *options)
    monkeypatch.setattr(supervised, "stackable", lambda *_: False)
    alone = fitted(table(classes=classes), *SMALL, *options)
    assert len({member.head.weight.sum().item() for member in alone.network.members}) == 4
    torch.testing.assert_close(
        stacked.network.state_dict(), alone.network.state_dict(), atol=1e-4, rtol=0
    )
    assert stacked.stages[-1].curve[-1] == pytest.approx(alone.stages[-1].curve[-1], rel=1e-3)


def test_a_run_does_not_depend_on_the_runs_that_it_is_stacked_with(monkeypatch):
    sizes, together = [], supervised.finetune_together
    monkeypatch.setattr(
        supervised, "finetune_together", lambda group: (sizes.append(len(group)), together(group))
    )
    runs = [planned(table(seed=0), *SMALL), planned(table(seed=1), *SMALL)]
    runs.append(planned(table(seed=0), *SMALL, "family=dae"))
    for run, result in zip(runs, list(fit(runs)), strict=True):
        [alone] = fit([run])
        torch.testing.assert_close(result.outputs, alone.outputs, atol=1e-5, rtol=0)
        assert result.stages[-1].curve[-1] == pytest.approx(alone.stages[-1].curve[-1], rel=1e-4)
    assert sizes == [3, 1, 1, 1]


def test_a_run_that_diverges_fails_alone():
    broken = table()
    rows = broken.train.rows.map(lambda x: x * torch.nan)
    broken = replace(broken, train=replace(broken.train, rows=rows))
    healthy = planned(table(seed=1), *SMALL)
    failed, done = fit([replace(healthy, data=broken), healthy])
    assert isinstance(failed.error, RunFailed)
    assert torch.equal(done.outputs, next(fit([healthy])).outputs)


def test_an_interrupted_stack_goes_on_to_the_same_weights(monkeypatch):
    class Memory(StageStore):
        keeps_checkpoints, saved = True, None

        def checkpoint(self, key):
            return self.saved

        def save_checkpoint(self, key, state):
            self.saved = SavedState({k: t.clone() for k, t in state.tensors.items()}, state.facts)

    class Stop(Callback):
        def record(self, stage, step, values):
            if step == 50:
                raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoint, "due", True)
    settings, store = (*SMALL, "finetune.epochs=20", "finetune.consistency=1"), Memory()
    with pytest.raises(KeyboardInterrupt):
        fitted(table(), *settings, store=store, callback=Stop())
    assert store.saved.facts["curves"][0][-1]["step"] == 25
    resumed = fitted(table(), *settings, store=store)
    assert torch.equal(resumed.outputs, fitted(table(), *settings).outputs)


@pytest.mark.parametrize("family", ["dae", "sparse", "embedding"])
def test_an_arm_and_its_control_get_the_same_candidates(family):
    arm, control = (planned(table(), f"family={name}").plan for name in (family, "none"))
    assert arm.members == [m.but(default_share=arm.finetune.default_share) for m in control.members]


def test_a_setting_that_is_given_holds_for_every_candidate():
    given = {"dropout": 0.2, "input_noise": 0, "encoder_lr": 0.001, "weight_decay": 0.5}
    plan = planned(table(), *(f"finetune.{key}={value}" for key, value in given.items())).plan
    for member in plan.members:
        assert member.model_dump(include={*given, "selective_noise"}) == given | {
            "selective_noise": 0
        }


def test_frozen_blocks_on_a_table_still_mean_a_linear_probe():
    network = fitted(table(), *SMALL, "finetune.freeze=all").network
    x = torch.randn(5, 6)
    assert torch.equal(network(x), network.head(network.stack(x)))


def test_a_saved_ensemble_is_rebuilt_from_its_tensors():
    result = fitted(table(300), *SMALL)
    state = result.network.state_dict()
    rebuilt = predictor_for(result.pretrained.stack, 3, state)
    rebuilt.load_state_dict(state)
    assert state["shares"].std() > 0
    torch.testing.assert_close(rebuilt(result.data.scored.rows.tensor()), result.outputs)


def test_the_candidates_neither_overfit_noise_nor_miss_an_interaction():
    x, settings = torch.randn(900, 12), ("family=none", "net.widths=[64,64]", "threads=1")
    weak = dataset(x, 0.5 * x[:, 0] + torch.randn(900), test_rows=500)
    best = (weak.test.targets - 0.5 * x[:500, 0]).square().mean().sqrt().item()
    assert fitted(weak, *settings).scores["rmse"] < 1.03 * best
    product = dataset(x[:, :5], x[:, 0] * x[:, 1], test_rows=500)
    plain = fitted(product, *settings, "finetune.candidates=[]").scores["r2"]
    assert fitted(product, *settings).scores["r2"] > plain - 0.05 > 0.7
