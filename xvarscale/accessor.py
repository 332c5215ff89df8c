"""``.varscale`` on Dataset and DataArray. Everything below is imported on first use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

import pandas as pd
import xarray as xr

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from xvarscale.model import Model
    from xvarscale.settings import Bounds
    from xvarscale.verbs.at import Points

Data = TypeVar("Data", xr.Dataset, xr.DataArray)
Result = TypeVar("Result")
Names: TypeAlias = str | Sequence[str] | None
Target: TypeAlias = str | Mapping[str, str] | xr.DataArray | xr.Dataset | pd.DataFrame
Thresholds: TypeAlias = "ArrayLike | Mapping[str, ArrayLike] | xr.Dataset"
By: TypeAlias = str | xr.DataArray | Sequence[str | xr.DataArray] | None
Fallback: TypeAlias = Literal["raw", "pooled"] | None


@xr.register_dataset_accessor("varscale")
@xr.register_dataarray_accessor("varscale")
class VarScaleAccessor(Generic[Data]):
    """Calibrate the forecasts in a Dataset or DataArray.

    With Dask input, results are lazy. With any other input they are computed, and a file that was
    opened without ``chunks`` is streamed. The accessor keeps no state.
    """

    def __init__(self, data: Data):
        self._data: Data = data

    def fit(
        self,
        target: Target,
        *,
        method: str = "auto",
        variables: Names = None,
        mean: str | None = None,
        stddev: str | None = None,
        variance: str | None = None,
        realization: str | None = None,
        sample: Names = None,
        feature: Names = None,
        valid_time: str | xr.DataArray | None = None,
        weights: xr.DataArray | None = None,
        groupby: str | None = None,
        window: int | None = None,
        bounds: Bounds | Mapping[str, Bounds] | None = None,
        predictors: Names = None,
        distribution: str | None = None,
        power: float | str | None = None,
        harmonics: int | str | None = None,
        seed: int | None = None,
        device: Any = None,
        **options: Any,
    ) -> Model:
        """Fit a factor θ on the stddev, for each variable and feature cell.

        With error e and ensemble variance v (divided by the number of members), variance scaling
        gives θ² = mean(e²/v), the Gaussian maximum-likelihood factor (Levi et al. 2019,
        arXiv:1905.11659). Missing members are skipped. Cases without an observation, and for
        ``nll`` those with zero spread, are left out and counted.

        Parameters
        ----------
        target
            The observations: a variable's name, ``{forecast: observation}`` names, a DataArray, a
            table as a DataFrame, or a Dataset with the forecasts' names.
            If there is no variable ``"obs"``, that name finds
            ``X_obs`` or ``obs_X`` for each forecast X.
        method
            ``"nll"`` is variance scaling. ``"ratio"`` matches the mean variance to the mean
            squared error. ``"auto"`` is variance scaling, except where a few tiny spreads would
            decide θ, as with rain: there it is ``"ratio"``. ``"emos"`` also corrects the mean,
            learns the seasons, and picks a distribution that is censored at the bounds.
            ``"network"`` takes the arguments of ``emos``, and corrects it by a neural network.
        variables
            The forecasts to fit. By default, every variable with the member dim.
        mean, stddev, variance
            The variables of a forecast that is given as moments.
        realization
            The member dim. Detected by default.
        sample
            The dims to reduce. By default the start times.
        feature
            The dims that keep their own θ. Given alone, all others are pooled: ``[]`` gives one θ.
        valid_time
            When each forecast verifies, as a coordinate's name or a DataArray. Detected by default.
        weights
            Broadcast by name. A weight of 0 or NaN leaves a case out.
        groupby
            A label that keeps its own θ: ``"time.month"``, ``"time.season"``,
            ``"time.dayofyear"`` or a coordinate along a sample dim.
        window
            With days of the year or months: each group is trained on all within ``window // 2``.
            Days have a window of 31 by default.
        bounds
            Physical limits on the products, such as ``(0, None)``, or those by variable. By default
            they follow from the metadata and the observations.
        predictors
            For ``emos``: further variables or coordinates. One with a dim that the cases lack is
            another ensemble, and gives its mean and spread.
        distribution, power, harmonics
            For ``emos``: ``"normal"``, ``"logistic"`` or ``"skewed"``; the power of the variable
            that has it, from 1 down to 0 for a logarithm; and the most annual harmonics. By
            default, or with ``"auto"``, each is chosen on starts that the candidates did not see.
        seed, device
            For ``network``: its random seed, 0 by default, and the torch device that trains it.

        Examples
        --------
        >>> import xvarscale
        >>> ds = xvarscale.tutorial.ensemble()
        >>> ds.varscale.fit(target="obs").theta.dims
        ('step', 'lat', 'lon')
        """
        from xvarscale.verbs.fit import fit

        model = fit(
            self._data,
            target,
            method=method,
            variables=variables,
            mean=mean,
            stddev=stddev,
            variance=variance,
            realization=realization,
            sample=sample,
            feature=feature,
            valid_time=valid_time,
            weights=weights,
            groupby=groupby,
            window=window,
            bounds=bounds,
            predictors=predictors,
            distribution=distribution,
            power=power,
            harmonics=harmonics,
            seed=seed,
            device=device,
            **options,
        )
        return self._unless_lazy(model, target, weights, valid_time)

    def cross_fit(
        self, target: Target, *, folds: int | str = 5, forward: bool = False, **options: Any
    ) -> Model:
        """A model that calibrates each training start with the fit that did not see it.

        Any other start gets the fit on all, which `Model.parameters` shows. Where the observations
        are a series by valid time, a fold's fit also leaves out all that verify the fold.

        Parameters
        ----------
        folds, forward
            As in `cross_validate`.
        target, **options
            As in `fit`.
        """
        from xvarscale.verbs.cross_fit import cross_fit

        model = cross_fit(self._data, target, folds=folds, forward=forward, **options)
        return self._unless_lazy(model, target, *options.values())

    def update(
        self,
        model: Model,
        target: Target,
        *,
        decay: float = 1.0,
        weights: xr.DataArray | None = None,
        valid_time: str | xr.DataArray | None = None,
        sample: Names = None,
    ) -> Model:
        """A new model that has also seen this data. An ``emos`` model must be fitted again.

        Cases that the model has already used are skipped, so late observations can be added. If
        nothing else is left, that is an error.

        Parameters
        ----------
        decay
            Multiplies the weight of all that the model had seen: 0.98 at each daily update gives a
            memory of about 50 days.
        target, weights, valid_time, sample
            As in `fit`. The other options are the model's.
        """
        from xvarscale.verbs.update import update

        updated = update(
            self._data,
            model,
            target,
            decay=decay,
            weights=weights,
            valid_time=valid_time,
            sample=sample,
        )
        return self._unless_lazy(updated, model, target, weights, valid_time)

    def transform(
        self, model: Model | None = None, *, fallback: Fallback = None, convert: bool = True
    ) -> xr.Dataset:
        """The calibrated ``X_mean`` and ``X_stddev`` of each forecast X.

        Forecasts given as moments keep their own two names.

        Parameters
        ----------
        model
            By default, the one attached to the data.
        fallback
            For cells without a θ: the ``"raw"`` forecast, or the calibration ``"pooled"`` over all
            cells, flagged in ``X_fallback``. By default an untrained cell or group keeps its raw
            forecast, and a cell with an unknown label is an error.
        convert
            Whether to convert θ to each case's number of members.
        """
        from xvarscale.verbs.products import transform

        model = self.model if model is None else model
        moments = transform(self._data, model, fallback=fallback, convert=convert)
        return self._unless_lazy(moments, model)

    def fit_transform(
        self, target: Target, *, fallback: Fallback = None, convert: bool = True, **options: Any
    ) -> xr.Dataset:
        """`fit` with ``options``, then `transform` the same data."""
        return self.transform(self.fit(target, **options), fallback=fallback, convert=convert)

    def rescale(
        self,
        model: Model | None = None,
        *,
        match: Literal["ranks", "stddev"] = "ranks",
        fallback: Fallback = None,
        convert: bool = True,
    ) -> Data:
        """The data with its members stretched about the calibrated mean, in their order.

        A case with zero spread has nothing to stretch: its members move to the calibrated mean,
        and stay equal. Under ``emos`` with bounds, a power or another shape than the normal, the
        members are the calibrated quantiles.

        Parameters
        ----------
        match
            ``"ranks"`` makes the observation look like one more member, and so leaves a perfect
            ensemble alone. ``"stddev"`` gives the members the stddev of `transform`.
        model, fallback, convert
            As in `transform`.
        """
        from xvarscale.verbs.products import rescale

        model = self.model if model is None else model
        members = rescale(self._data, model, match=match, fallback=fallback, convert=convert)
        return self._unless_lazy(members, model)

    def quantile(
        self,
        q: ArrayLike,
        model: Model | None = None,
        *,
        fallback: Fallback = None,
        convert: bool = True,
    ) -> Data:
        """Quantiles of the calibrated Gaussian, held within the model's bounds.

        Parameters
        ----------
        q
            One probability, or a list that becomes the ``quantile`` dim.
        model, fallback, convert
            As in `transform`.
        """
        from xvarscale.verbs.products import quantile

        model = self.model if model is None else model
        quantiles = quantile(self._data, q, model, fallback=fallback, convert=convert)
        return self._unless_lazy(quantiles, model)

    def exceedance(
        self,
        threshold: Thresholds,
        model: Model | None = None,
        *,
        fallback: Fallback = None,
        convert: bool = True,
    ) -> Data:
        """``X_exceedance``, the probability that each forecast X is above a threshold.

        Parameters
        ----------
        threshold
            A number, a list that becomes the ``threshold`` dim, or a DataArray on the forecast's
            dims. Its ``month``, ``season`` or ``dayofyear`` is matched to each valid date. Several
            variables need ``{X: thresholds}``, and get an ``X_threshold`` dim each.
        model, fallback, convert
            As in `transform`.
        """
        from xvarscale.verbs.products import exceedance

        model = self.model if model is None else model
        chances = exceedance(self._data, threshold, model, fallback=fallback, convert=convert)
        return self._unless_lazy(chances, model, threshold)

    def categories(
        self,
        edges: Thresholds,
        model: Model | None = None,
        *,
        fallback: Fallback = None,
        convert: bool = True,
    ) -> Data:
        """``X_probability`` along ``category``: below the first edge, between edges, and above.

        Parameters
        ----------
        edges
            Rising thresholds, as in `exceedance`, such as the terciles of `xvarscale.climatology`.
            A value on an edge belongs to the lower category.
        model, fallback, convert
            As in `transform`.
        """
        from xvarscale.verbs.products import categories

        model = self.model if model is None else model
        chances = categories(self._data, edges, model, fallback=fallback, convert=convert)
        return self._unless_lazy(chances, model, edges)

    def verify(
        self,
        target: Target,
        model: Model | None = None,
        *,
        thresholds: Thresholds | None = None,
        edges: Thresholds | None = None,
        reference: Literal["climatology"] | None = None,
        by: By = None,
        confidence: float = 0.95,
        scores: Names = None,
        quantiles: ArrayLike | None = None,
        intervals: ArrayLike | None = None,
        bins: int = 10,
        fallback: Fallback = None,
        convert: bool = True,
        weights: xr.DataArray | None = None,
        bounds: Bounds | Mapping[str, Bounds] | None = None,
        **roles: Any,
    ) -> xr.Dataset:
        """Score the raw forecast and, on the same cases, the calibrated one.

        The ensemble is read once. The result has a variable per score, over ``forecast`` and the
        feature dims, and the ``count`` of cases.

        Parameters
        ----------
        model
            By default the attached one. Without either, only the raw forecast is scored.
        thresholds
            As in `exceedance`. Adds the Brier score, its parts, the ROC area, and their tables.
        edges
            As in `categories`. Adds the ranked probability score.
        reference
            ``"climatology"`` also scores the observations of other years as a forecast, and adds
            ``crps_skill``, ``brier_skill`` and ``rps_skill``, with limits.
        by
            What the scores keep: dims, ``"lead"``, the ``"season"``, ``"month"`` or ``"year"`` of
            the valid date, labels such as ``"time.season"``, or a DataArray of regions. By default
            the feature dims; ``[]`` pools all.
        confidence
            The level of the limits.
        scores
            Some of ``crps``, ``crps_ensemble``, ``nll``, ``rmse``, ``bias``, ``spread``,
            ``spread_skill``, ``coverage``, ``width``, ``reliability``, ``pinball``,
            ``pit_histogram``, ``rank_histogram``, ``spread_error``, ``brier``, ``brier_parts``,
            ``roc_area``, ``rps``, ``ence``, ``uce`` and ``qce``, or ``"all"``. By default all but
            the last three, which visit each case twice.
        quantiles
            The levels of ``reliability`` and ``pinball``. By default seven, from 0.05 to 0.95.
        intervals
            The central intervals of ``coverage``, ``width`` and ``qce``. By default 0.1 to 0.9,
            and 0.95.
        bins
            The bins of the PIT, the spread, and the probability of an event.
        bounds
            Limits at which the Gaussians are censored. By default the model's.
        fallback, convert
            As in `transform`.
        target, weights, **roles
            As in `fit`, whose roles are ``variables``, ``mean``, ``stddev``, ``variance``,
            ``realization``, ``sample``, ``feature`` and ``valid_time``. Scores keep the ``feature``
            dims, by default the model's, and pool the others: ``feature=[]`` pools all.

        Examples
        --------
        >>> import xvarscale
        >>> ds = xvarscale.tutorial.ensemble()
        >>> model = ds.sel(time=slice("2022")).varscale.fit("obs")
        >>> scores = ds.sel(time="2023").varscale.verify("obs", model, feature="step")
        >>> scores.crps.dims
        ('forecast', 'step')
        """
        from xvarscale.verbs.request import Request
        from xvarscale.verbs.verify import verify

        result = verify(
            self._data,
            target,
            model,
            Request(
                scores, quantiles, intervals, bins, thresholds, edges, reference, by, confidence
            ),
            fallback=fallback,
            convert=convert,
            weights=weights,
            bounds=bounds,
            **roles,
        )
        return self._unless_lazy(result, target, model, weights, thresholds, edges, *roles.values())

    def cross_validate(
        self,
        target: Target,
        *,
        folds: int | str = 5,
        forward: bool = False,
        methods: str | Sequence[str] = ("auto", "nll", "ratio", "emos"),
        thresholds: Thresholds | None = None,
        edges: Thresholds | None = None,
        reference: Literal["climatology"] | None = "climatology",
        by: By = None,
        confidence: float = 0.95,
        scores: Names = None,
        quantiles: ArrayLike | None = None,
        intervals: ArrayLike | None = None,
        bins: int = 10,
        **options: Any,
    ) -> xr.Dataset:
        """Score each method on start times that its fit has not seen.

        The ensemble is read once. ``forecast`` holds ``raw``, ``constant`` (the raw mean, with the
        training RMSE as its stddev), the methods and, if the record has other years, the
        ``climatology``. Beside the scores of `verify`, the result has ``crps_gain`` and ``theta``,
        each with a ``_lower`` and an ``_upper`` limit from a jackknife over the folds. Unless it is
        lazy, its attribute ``summary`` says whether any method beats the climatology.

        Parameters
        ----------
        folds
            A number of contiguous blocks of start times, or a label such as ``"time.year"``.
        forward
            Train only on cases that had verified when the fold starts, not on all other folds.
        methods
            The methods of `fit` to compare.
        thresholds, edges, reference, by, confidence, scores, quantiles, intervals, bins
            As in `verify`.
        target, **options
            As in `fit`.
        """
        from xvarscale.verbs.cross_validate import cross_validate, with_summary
        from xvarscale.verbs.request import Request

        result = cross_validate(
            self._data,
            target,
            Request(
                scores, quantiles, intervals, bins, thresholds, edges, reference, by, confidence
            ),
            folds=folds,
            forward=forward,
            methods=methods,
            **options,
        )
        return with_summary(self._unless_lazy(result, target, thresholds, edges, *options.values()))

    def at(self, points: Points, method: Literal["nearest", "linear"] = "nearest") -> Data:
        """The forecast at stations, or on another grid. Points outside its domain are NaN.

        Parameters
        ----------
        points
            A table, its path, or any Dataset or DataArray with latitudes and longitudes.
        method
            The nearest grid point, or linear interpolation.

        Returns
        -------
        The variables on the points' dims, with the coordinate ``distance`` in km, and
        ``height_difference`` in m if the points have an elevation and the data an orography.
        """
        from xvarscale.verbs.at import at

        return at(self._data, points, method)

    def deaccumulate(self, variables: Names = None, reset: str | None = None) -> Data:
        """Values per step, from totals and means since the start or over windows that restart.

        Parameters
        ----------
        variables
            Those that run on from step to step. By default they are detected.
        reset
            How often they restart, as in ``"6h"``, where the files do not say.
        """
        from xvarscale.verbs.deaccumulate import deaccumulate

        return deaccumulate(self._data, variables, reset)

    def aggregate(
        self, period: str, how: str | Mapping[str, str] | None = None, offset: str | None = None
    ) -> Data:
        """Values over periods of valid time. An incomplete period is NaN.

        Parameters
        ----------
        period
            ``"day"``, ``"week"``, ``"month"``, or a length such as ``"6h"`` or ``"7D"``.
        how
            ``"mean"``, ``"sum"``, ``"min"`` or ``"max"``, for all variables or by name. By default
            amounts are summed, extremes stay extremes, and the rest is averaged.
        offset
            How long after midnight UTC periods begin, as in ``"6h"``.
        """
        from xvarscale.verbs.aggregate import aggregate

        return aggregate(self._data, period, how, offset)

    def lagged(self, n: int) -> Data:
        """Each start joined by the members of the ``n - 1`` before it, at equal valid times.

        The coordinate ``lag`` says how many starts back each member comes from.
        """
        from xvarscale.verbs.lagged import lagged

        return lagged(self._data, n)

    def attach(self, model: Model) -> Data:
        """A copy with the model in its variables' attributes, where `to_netcdf` keeps it."""
        from xvarscale.model.attaching import attach

        return attach(self._data, model)

    @property
    def model(self) -> Model:
        """The model that is attached to the data."""
        from xvarscale.model.attaching import attached_model

        return attached_model(self._data)

    def _unless_lazy(self, result: Result, *inputs: object) -> Result:
        """Computed, unless an input was lazy: Dask that only streamed a file stays out of sight."""
        from xvarscale.engine.deferred import is_lazy

        is_streamed = is_lazy(result) and not any(map(is_lazy, (self._data, *inputs)))
        return result.compute() if is_streamed else result  # type: ignore[attr-defined]
