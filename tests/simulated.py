"""Simulated comparisons, in which ridge regression stands in for the networks.

The columns come in groups of equal worth. Every arm sees the shared columns and one group of its
own, so with equal penalties all arms are equally good, and any verdict is false.
`python tests/simulated.py` prints how often each kind of study gives one.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special

from pretrain.studies.design import ArmRole, ArmRun, Design, ScoredRows
from pretrain.studies.judging import Evidence, summarise
from pretrain.studies.measures import MEASURES, choose_measure, familiar_measure

ARMS = ("none", "first", "second", "third")
SEEDS, FOLDS, COLUMNS = 5, 5, 10
TEMPERATURES = np.geomspace(0.02, 2, 25)


@dataclass(frozen=True)
class World:
    # "even" or "rare" classes, or a "lognormal" target.
    target: str
    labels: int
    # Of each arm's ten columns, how many all arms have.
    shared: int = 8
    cross_validated: bool = True
    # The control's ridge penalty, where the others have 10.
    control_penalty: float = 10.0

    def draw(self, rng):
        """The scored rows' targets, and predictions as (arm, seed, row, …)."""
        own = COLUMNS - self.shared
        width = self.shared + len(ARMS) * own
        if self.target == "lognormal":
            signal = rng.normal(size=self.labels)
            y = np.exp(0.8 * (0.9 * signal + 0.44 * rng.normal(size=self.labels)))
            x = 0.6 * signal[:, None] + rng.normal(size=(self.labels, width))
        else:
            count = round(self.labels * (0.08 if self.target == "rare" else 0.5))
            y = (np.arange(self.labels) < count).astype(int)
            x = 0.7 * y[:, None] + rng.normal(size=(self.labels, width))
        groups = np.split(x[:, self.shared :], len(ARMS), 1)
        views = np.stack([np.hstack([x[:, : self.shared], group]) for group in groups])
        outputs = np.stack([self._out_of_fold(views, y, rng) for _ in range(SEEDS)], 1)
        if not self.cross_validated:
            y, outputs = y[::FOLDS], outputs[..., ::FOLDS]
        return y, outputs if self.target == "lognormal" else self._probabilities(outputs, y)

    def _out_of_fold(self, views, y, rng):
        order = np.arange(len(y))
        if self.cross_validated:
            order = np.lexsort([rng.random(len(y)), y * (self.target != "lognormal")])
        folds = np.argsort(order) % FOLDS
        # Each seed weighs the training rows at random, as a network's batches would.
        weights = (folds != np.arange(FOLDS)[:, None]) * rng.uniform(
            0.5, 1.5, (len(ARMS), 1, len(y))
        )
        x = np.concatenate([views, np.full((*views.shape[:2], 1), 100)], 2)
        weighted = (x[:, None] * weights[..., None]).swapaxes(2, 3)
        penalties = np.array([self.control_penalty, 10, 10, 10])[:, None, None, None]
        gram = weighted @ x[:, None] + penalties * np.eye(COLUMNS + 1)
        outputs = x[:, None] @ np.linalg.solve(gram, (weighted @ y)[..., None])
        return outputs[:, folds, np.arange(len(y)), 0]

    def _probabilities(self, outputs, y):
        logits = (outputs - 0.5)[..., None, :] / TEMPERATURES[:, None]
        losses = np.logaddexp(0, logits * (1 - 2 * y)).mean(-1)
        temperature = TEMPERATURES[losses.argmin(-1)][..., None] if self.cross_validated else 0.2
        chance = special.expit((outputs - 0.5) / temperature)
        return np.stack([1 - chance, chance], -1)

    def judge(self, y, predictions, measure="auto"):
        """The summary's rows for the three pretrained arms."""
        classes = None if self.target == "lognormal" else ["no", "yes"]
        measure = choose_measure(measure, y, classes, self.cross_validated)
        arms = {"none": ArmRole("control")} | dict.fromkeys(
            ARMS[1:], ArmRole("pretrained", ("none",))
        )
        design = Design("simulated", arms, measure, len(ARMS) * SEEDS, FOLDS * self.cross_validated)
        runs = [
            ArmRun(arm, self.labels, seed, predictions[index, seed])
            for index, arm in enumerate(ARMS)
            for seed in range(SEEDS)
        ]
        return summarise(Evidence(design, ScoredRows(y), runs), runs)[1:]

    def rates(self, studies):
        """The share of studies with a verdict, and of intervals that cover the true gain.

        Coverage is first in the tested measure, and then in error or RMSE.
        """
        rng = np.random.default_rng(self.labels)
        drawn = [self.draw(rng) for _ in range(studies)]
        judged = [self.judge(*study) for study in drawn]
        rows = [row for study in judged for row in study]
        tested = self._true_gain(drawn, rows[0].measure)
        familiar = self._true_gain(drawn, familiar_measure(rows[0].measure))
        return (
            np.mean([any(row.verdict != "unclear" for row in study) for study in judged]),
            np.mean([row.measure_ci_low <= tested <= row.measure_ci_high for row in rows]),
            np.mean([row.ci_low <= familiar <= row.ci_high for row in rows]),
        )

    def _true_gain(self, drawn, name):
        """0 between equal arms, and otherwise the gain over all the studies together."""
        if self.control_penalty == 10:
            return 0
        measure = MEASURES[name]
        losses = np.mean([measure.row_losses(p, y).mean((1, 2)) for y, p in drawn], 0)
        scores = np.sqrt(losses) if measure.root else losses
        return scores[0] - scores[1:].mean()


if __name__ == "__main__":
    print("target     labels  scoring  arms       any verdict  covered  error or RMSE covered")
    arms = {"similar": (8, 10), "dissimilar": (0, 10), "unequal": (8, 300)}
    for target, labels, folds, kind in itertools.product(
        ("even", "rare", "lognormal"), (60, 100, 200), (True, False), arms
    ):
        shared, penalty = arms[kind]
        verdicts, tested, familiar = World(target, labels, shared, folds, penalty).rates(500)
        study = f"{target:10} {labels:6}  {'folds' if folds else 'holdout':8} {kind:10}"
        print(f"{study} {verdicts:11.1%} {tested:8.1%} {familiar:8.1%}", flush=True)
