"""Holdout splits, folds and the shared pool of unlabelled rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import configure

from pretrain.data.corpus import Inherited
from pretrain.data.load import load_corpus
from pretrain.data.readers.sources import as_source
from pretrain.errors import UserError


def corpus_of(frame, inherited=None, **settings):
    return load_corpus(configure().data.but(target="y", **settings), as_source(frame), inherited)


def partly_labelled(labels, unlabelled, seed=0):
    rng = np.random.default_rng(seed)
    count = labels + unlabelled
    y = ["once", "twice", "twice", *rng.choice(["a", "b"], labels - 3, p=[0.8, 0.2])]
    return pd.DataFrame({"x": rng.normal(size=count), "y": y + [""] * unlabelled})


def inherit(data):
    return Inherited(data.preprocessing, data.fingerprints)


@pytest.mark.parametrize("seed", range(6))
def test_folds_score_each_label_once_and_no_group_is_on_both_sides(seed):
    frame = partly_labelled(60, 2000 * (seed % 2) + 20, seed)
    frame["patient"] = np.random.default_rng(seed).integers(len(frame) // 2, size=len(frame))
    folds = corpus_of(frame, group="patient").folds(5, seed)
    assert sorted(np.concatenate([fold.test.ids for fold in folds])) == list(range(60))
    for fold in folds:
        pool_ids = (fold.shared_pool or fold.train).ids
        learnt = np.concatenate([fold.train.ids, pool_ids])
        assert not set(frame.patient[learnt]) & set(frame.patient[fold.test.ids])
        assert fold.label_count + len(fold.test.ids) == 60
        assert fold.preprocessing.median == [frame.x[pool_ids].median()]
        assert [fold.classes[int(k)] for k in fold.test.targets] == list(frame.y[fold.test.ids])


def test_folds_are_stratified_and_differ_between_seeds():
    corpus = corpus_of(partly_labelled(103, 0))
    folds = corpus.folds(5, 0)
    counts = np.array([fold.test.targets.long().bincount(minlength=4) for fold in folds])
    assert np.ptp(counts, axis=0).max() == 1
    assert np.ptp(counts.sum(1)) == 1
    assert set(corpus.folds(5, 0)[0].test.ids) == set(folds[0].test.ids)
    assert len(set(corpus.folds(5, 1)[0].test.ids) & set(folds[0].test.ids)) < 12


def test_there_are_no_more_folds_than_groups():
    frame = partly_labelled(30, 0).assign(site=[1, 2, 3] * 10, y=np.arange(30) / 7)
    assert [len(f.test.ids) for f in corpus_of(frame, group="site").folds(5, 0)] == [10] * 3


@pytest.mark.parametrize(("unlabelled", "pools"), [(300, 1), (30, 7)])
def test_folds_share_their_pool_if_it_is_large_enough(unlabelled, pools):
    corpus = pickle.loads(pickle.dumps(corpus_of(partly_labelled(60, unlabelled))))
    datasets = [*corpus.folds(3, 0), *corpus.folds(3, 1), corpus.whole()]
    assert len({data.inputs_digest for data in datasets}) == pools
    assert len({data.digest for data in datasets}) == 7
    assert (datasets[-1].label_count, len(datasets[-1].test.rows)) == (60, 0)


def test_the_digest_follows_rows_and_labels():
    frame = partly_labelled(20, 5)
    changed = [frame, frame.copy(), frame.assign(x=frame.x + 1), frame.replace("once", "a")]
    assert len({corpus_of(each).digest for each in changed}) == 3


def test_fixed_test_rows_allow_no_folds_and_are_never_trained_on():
    corpus = corpus_of(partly_labelled(50, 0).assign(day=range(50)), time="day")
    assert corpus.fixed_test
    assert corpus.whole().train.ids.tolist() == list(range(40))
    with pytest.raises(UserError, match="folds=0"):
        corpus.folds(5, 0)


def test_rows_that_the_init_run_saw_can_tune_but_are_never_test_rows():
    frame = partly_labelled(100, 0)
    earlier = corpus_of(frame).holdout()
    corpus = corpus_of(frame, inherit(earlier))
    unseen = set(earlier.test.ids)
    assert set(corpus.holdout().test.ids) == unseen
    assert {row for fold in corpus.folds(5, 0) for row in fold.test.ids} == unseen
    tuning = corpus.holdout(tuning=True)
    assert len(tuning.test.ids) == 16
    assert not unseen & {*tuning.train.ids, *tuning.test.ids}


def test_a_named_set_keeps_its_published_split(digits):
    corpus = load_corpus(configure().data)
    assert corpus.fixed_test
    assert corpus.holdout().digest == digits.digest
    assert corpus.holdout(tuning=True).digest == digits.for_tuning().digest


def test_a_named_set_takes_the_init_runs_scaling_and_scores_none_of_its_rows(digits):
    pixels = digits.test.rows.values[:100].numpy()
    earlier = load_corpus(configure().data.but(test_share=0), as_source(pixels)).holdout()
    halved = earlier.preprocessing.but(scale=32.0)
    data = load_corpus(
        configure().data, inherited=Inherited(halved, earlier.fingerprints)
    ).holdout()
    assert torch.equal(data.test.rows.tensor(), digits.test.rows.tensor()[100:] / 2)
