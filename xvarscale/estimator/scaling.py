"""`VarianceScaling`."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from xvarscale.engine import Block, map_block
from xvarscale.estimator.arrays import Forecasts, check_columns
from xvarscale.estimator.models import model_of_arrays, relabelled, theta_of
from xvarscale.kernels.sums import accumulate, complete
from xvarscale.methods import nll
from xvarscale.model import Model, load
from xvarscale.model.model import records_of
from xvarscale.storage import dump, save


class EstimatorNotFittedError(NotFittedError, RuntimeError):
    """What scikit-learn expects of an unfitted estimator, and what netcal raises."""


class VarianceScaling(TransformerMixin, BaseEstimator):
    """Variance scaling on plain arrays: a drop-in for ``netcal.regression.VarianceScaling``.

    Each of the D features gets the factor on its stddev that maximises the Gaussian likelihood,
    θ = sqrt(mean((y − mean)² / stddev²)). Cases with a missing value or zero spread are left out.

    ``X`` is a ``(mean, stddev)`` pair, each of shape (N,) or (N, D), or an array of R members of
    shape (R, N) or (R, N, D). Arrays may be NumPy's, masked, pandas' or torch's.

    Attributes
    ----------
    theta_ : numpy.ndarray
        θ, of shape (D,). NaN for a feature without a usable case.
    n_features_in_ : int
        D.
    feature_names_in_ : numpy.ndarray
        The features' labels, if they have any and all are text.

    Examples
    --------
    >>> VarianceScaling().fit(([0.0, 0.0], [1.0, 2.0]), [3.0, -6.0])
    VarianceScaling(weight=3.0000)
    """

    theta_: np.ndarray

    # netcal's classifiers need these. Here, as in netcal's VarianceScaling, they have no effect.
    detection = independent_probabilities = _default_independent_probabilities = False
    num_classes = None

    def fit(self, X: Any, y: Any, tensorboard: Any = None) -> Self:
        """Find θ.

        Parameters
        ----------
        X
            The forecasts.
        y
            The observations, of shape (N,) or (N, D).
        tensorboard
            A ``SummaryWriter``, which is given each θ and N.
        """
        forecasts = Forecasts(X)
        observed, size = forecasts.observed(y), forecasts.ensemble_size
        if not observed.size:
            raise ValueError(f"X has no cases: their shape is {observed.shape}.")
        by_group = accumulate(forecasts.source(), observed, forecasts.kept).sums
        totals = {name: rows[0] for name, rows in by_group.items()}
        theta = nll.theta(complete(totals, size))
        if np.count_nonzero(np.isnan(theta)) == theta.size:
            raise ValueError(
                "X has no usable case: each lacks an observation or members, or has zero spread. "
                "Check y, and that the members differ."
            )
        if nll.has_too_few_members(size or None):
            warnings.warn(
                f"X has {size} members along axis 0. With three or fewer, a few tiny spreads "
                "decide θ: use `ds.varscale.fit` with method='ratio'. A mean and a stddev go in a "
                "tuple, not in one array.",
                stacklevel=2,
            )
        columns = forecasts.columns
        self._keep(theta, columns, partial(model_of_arrays, theta.copy(), columns, totals, size))
        if tensorboard is not None:
            for feature, value in enumerate(theta.flat):
                tensorboard.add_scalar(f"nllvariance/train/scale/dim{feature:02d}", value)
            tensorboard.add_scalar("nllvariance/train/n_samples", len(observed))
        return self

    def transform(self, X: Any) -> Any:
        """θ times the stddev of each case, of shape (N, D), whatever the ensemble size.

        A tensor gives a tensor with its device and gradient, and a masked array a masked array.
        """
        theta, forecasts = self._fitted_theta(), Forecasts(X)
        features, dtype = forecasts.shape[1:], forecasts.result_dtype()
        if features != theta.shape and features != (theta.size,):
            raise ValueError(
                f"X has features of shape {features}, but θ has shape {theta.shape}. Pass the "
                "features that were fitted, in their order."
            )
        if forecasts.columns is not None:
            check_columns(forecasts.columns, self._columns, "X")
        if forecasts.needs_gradient:
            return forecasts.scaled_stddev(theta.reshape(features))
        if forecasts.shape[0]:
            block = Block(
                forecasts.source(spread_only=True), {"theta": theta.reshape(1, *features)}
            )
            (stddev,) = map_block(_fill_stddev, block, [dtype], kept=forecasts.kept)
        else:
            stddev = np.empty(forecasts.shape, dtype)
        if forecasts.index is not None and self._gives_pandas():
            return pd.DataFrame(stddev, forecasts.index)  # scikit-learn finds no index in a pair
        return forecasts.in_kind(stddev)

    def clear(self) -> None:
        """Forget the fit."""
        for name in ("theta_", "_columns", "_origin"):
            self.__dict__.pop(name, None)

    def epsilon(self, dtype: Any) -> float:
        """The relative rounding of a NumPy or torch floating-point dtype."""
        if type(dtype).__module__ == "torch":
            import torch

            return float(torch.finfo(dtype).eps)
        return float(np.finfo(dtype).eps)

    def save_model(self, filename: str | os.PathLike[str]) -> None:
        """Write a torch dump, atomically. Stock netcal can load one of up to 100,000 features."""
        records = records_of(self.to_model())
        Path(filename).expanduser().parent.mkdir(parents=True, exist_ok=True)
        save(records, filename, ".pt")

    def load_model(self, filename: str | os.PathLike[str]) -> Self:
        """Take the fit in a dump of netcal's, or in anything else that `xvarscale.load` opens.

        This never runs code from the file.
        """
        return self._adopt(load(filename))

    def to_model(
        self,
        name: str | None = None,
        *,
        coords: Mapping[str, Any] | None = None,
        units: str | None = None,
    ) -> Model:
        """The fit as a `Model`, for use with ``.varscale``.

        Parameters
        ----------
        name
            The forecast variable. A model without a name applies to data with one forecast.
        coords
            The labels of the features, by dim and in order, as in ``{"lat": ..., "lon": ...}``.
            Flat features are unfolded in C order. By default the dim is called ``feature``.
        units
            The units of the training data.
        """
        theta = self._fitted_theta()
        model = self._origin() if callable(self._origin) else self._origin
        # θ may have been set or edited since, and the sums then say nothing about it.
        if model is None or not np.array_equal(theta_of(model)[0], theta, equal_nan=True):
            model = model_of_arrays(theta, self._columns, None, 0)
        return relabelled(model, name, coords, units)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """A fitted estimator, from an ``nll`` model of one variable without groups.

        It takes features in the shape of ``model.theta``, or flattened in that order.
        """
        return cls()._adopt(model)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The entries that netcal gives, θ among them as ``_weight``; `set_params` takes them.

        ``deep=False`` gives the constructor's arguments, which are none, so a clone is unfitted.
        """
        names = (*dump.DEFAULTS, dump.WEIGHT) if deep else ()
        return {name: getattr(self, name) for name in names}

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each column of the output: those of the input, else ``x0``, ``x1``, ..."""
        numbered = [f"x{feature}" for feature in range(self.n_features_in_)]
        if input_features is None or len(input_features) != len(numbered):
            input_features = getattr(self, "feature_names_in_", numbered)
        return np.array(input_features, object)

    @property
    def n_features_in_(self) -> int:
        return self._fitted_theta().size

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self._columns is None or not all(isinstance(label, str) for label in self._columns):
            raise AttributeError("The features have no names.")
        return self._columns.to_numpy(object)

    @property
    def _weight(self) -> np.ndarray | None:
        """θ as netcal keeps it, of shape (1, D)."""
        return self.theta_[np.newaxis] if self.__sklearn_is_fitted__() else None

    @_weight.setter
    def _weight(self, weight: Any) -> None:
        if weight is None:
            return self.clear()
        theta: np.ndarray = np.array(
            np.ma.filled(np.ma.array(weight, float), np.nan).squeeze(), ndmin=1
        )
        if not theta.size or (theta < 0).any():
            raise ValueError("_weight is empty or negative. Give each feature a factor from 0 up.")
        self._keep(theta, None, None)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "theta_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        weight = "None"
        if self.__sklearn_is_fitted__():
            style: Any = {"float": "{:.4f}".format}
            weight = np.array2string(
                self.theta_.squeeze(), separator=", ", threshold=8, formatter=style
            )
        return f"{type(self).__name__}(weight={weight})"

    def _keep(self, theta: np.ndarray, columns: pd.Index | None, origin: Any) -> None:
        """``origin`` is the `Model` behind θ, or makes it: that takes longer than a small fit."""
        self.theta_, self._columns, self._origin = theta, columns, origin

    def _adopt(self, model: Model) -> Self:
        records_of(model)  # checks its type, and computes it
        self._keep(*theta_of(model), model)
        return self

    def _fitted_theta(self) -> np.ndarray:
        if not self.__sklearn_is_fitted__():
            raise EstimatorNotFittedError("VarianceScaling is not fitted. Call fit() first.")
        return self.theta_

    def _gives_pandas(self) -> bool:
        chosen = getattr(self, "_sklearn_output_config", {})  # by `set_output`
        return chosen.get("transform", sklearn.get_config()["transform_output"]) == "pandas"


def _fill_stddev(slab: Block, out: np.ndarray) -> None:
    np.multiply(slab["theta"], np.sqrt(slab.variance), out=out)
