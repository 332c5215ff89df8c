"""netcal's other methods, and scikit-learn's conventions."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from xvarscale import VarianceScaling


def test_every_public_name_of_netcals_is_there(stock):
    assert {name for name in dir(stock) if name[0] != "_"} <= set(dir(VarianceScaling))


def test_tensorboard_gets_netcals_scalars(stock, ensemble, tmp_path):
    def scalars(estimator, folder):
        with SummaryWriter(folder) as writer:
            estimator.fit(*ensemble(), tensorboard=writer)
        events = EventAccumulator(str(folder)).Reload()
        return {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]}

    expected = scalars(stock, tmp_path / "netcal")
    assert len(expected) == 4
    assert scalars(VarianceScaling(), tmp_path / "ours") == pytest.approx(expected)


@pytest.mark.parametrize("error", [RuntimeError, NotFittedError])
def test_new_cleared_and_cloned_estimators_are_unfitted(ensemble, error):
    X, y = ensemble()
    fitted, cleared = VarianceScaling().fit(X, y), VarianceScaling().fit(X, y)
    assert cleared.clear() is None
    check_is_fitted(fitted)
    for unfitted in (VarianceScaling(), cleared, sklearn.clone(fitted)):
        assert repr(unfitted) == "VarianceScaling(weight=None)"
        assert not hasattr(unfitted, "theta_")
        with pytest.raises(NotFittedError):
            check_is_fitted(unfitted)
        with pytest.raises(error, match=r"Call fit\(\)"):
            unfitted.transform(X)


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8"), torch.float32, torch.bfloat16])
def test_epsilon(stock, dtype):
    assert VarianceScaling().epsilon(dtype) == stock.epsilon(dtype)


def test_params_carry_a_fit_both_ways(stock, ensemble):
    X, y = ensemble()
    assert VarianceScaling().get_params() == stock.get_params()
    ours = VarianceScaling().set_params(**stock.fit(X, y).get_params())
    assert_allclose(ours.transform(X), stock.transform(X))
    stock.set_params(**ours.fit(X, 3 * y).get_params())
    assert_allclose(ours.transform(X), stock.transform(X))
    assert not hasattr(ours.set_params(_weight=None), "theta_")


@pytest.mark.parametrize("params", [{"weight": 2}, {"_weight": [[-1.0]]}, {"_weight": []}])
def test_bad_params_are_refused(params):
    with pytest.raises(ValueError, match="weight"):
        VarianceScaling().set_params(**params)


def test_a_pipeline_routes_the_writer_and_gives_pandas(ensemble):
    class Tags(list):
        def add_scalar(self, tag, value):
            self.append(tag)

    (X, y), tags = ensemble(), Tags()
    with sklearn.config_context(enable_metadata_routing=True):
        step = VarianceScaling().set_fit_request(tensorboard=True).set_output(transform="pandas")
        assert step.get_metadata_routing().fit.requests["tensorboard"] is True
        pipeline = sklearn.clone(make_pipeline(FunctionTransformer(np.negative), step))
        found = pipeline.fit(X, -y, tensorboard=tags).transform(X)
    assert len(tags) == 4
    assert list(found.columns) == ["x0", "x1", "x2"]
    assert_allclose(found, VarianceScaling().fit_transform(X, y))
    assert "VarianceScaling" in repr(pipeline)
    assert "VarianceScaling" in pipeline._repr_html_()


def test_a_pickle_keeps_the_fit_and_not_the_data(ensemble):
    X, y = ensemble(8, 5000, 2)
    fitted = VarianceScaling().fit(X, y)
    for estimator in (fitted, VarianceScaling.from_model(fitted.to_model())):
        pickled = pickle.dumps(estimator)
        assert len(pickled) < 5000
        assert_array_equal(pickle.loads(pickled).transform(X), fitted.transform(X))
        assert pickle.loads(pickled).to_model().count.values.tolist() == [5000, 5000]


def test_repr_is_short():
    def shown(weight):
        return repr(VarianceScaling().set_params(_weight=weight))

    assert shown([[3.19912]]) == "VarianceScaling(weight=3.1991)"
    assert shown([[1, np.nan]]) == "VarianceScaling(weight=[1.0000, nan])"
    assert len(shown(np.ones((1, 9999)))) < 100


def test_arrays_need_neither_torch_nor_netcal():
    code = (
        "import sys, xvarscale; print('sklearn' in sys.modules);"
        "xvarscale.VarianceScaling().fit_transform(([0], [1]), [2]);"
        "print(sorted({'torch', 'netcal'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["False", "[]"]
