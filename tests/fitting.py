"""Training in memory, for the tests of the stages."""

from helpers import configure

from pretrain.training.fit import Run, fit
from pretrain.training.plan import resolve


def planned(data, *overrides, **options):
    return Run(resolve(configure(*overrides), data), data, **options)


def fitted(data, *overrides, **options):
    [result] = fit([planned(data, *overrides, **options)])
    if result.error:
        raise result.error
    return result
