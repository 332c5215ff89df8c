"""`Model`: the fits of one or more variables."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import xarray as xr

from xvarscale import storage
from xvarscale.engine.deferred import in_graph, is_lazy
from xvarscale.model import display
from xvarscale.model.bounds import bounds_in_force
from xvarscale.model.fitted import Fitted
from xvarscale.settings import Bounds, Period
from xvarscale.storage.attached import attach_to
from xvarscale.storage.schema import Record

if TYPE_CHECKING:
    import torch


class Model:
    """A calibration for one or more forecast variables.

    Get one from ``ds.varscale.fit`` or `xvarscale.load`. It is immutable and picklable. After a
    fit on Dask data it is a lazy Dask collection. ``model["t2m"]`` is the model of one variable,
    and iterating gives the variables' names. A property on which the variables differ raises a
    ValueError: ask ``model[name]`` instead.
    """

    __slots__ = ("_fits",)

    def __init__(self, fits: Mapping[str, Fitted]):
        self._fits = dict(fits)

    def __getitem__(self, name: str) -> Model:
        if name not in self._fits:
            raise KeyError(f"The model has no variable {name!r}; it has {list(self._fits)}.")
        return Model({name: self._fits[name]})

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        return display.as_text(self._fits)

    def _repr_html_(self) -> str:
        return display.as_html(self._fits)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the forecast variables."""
        return tuple(self._fits)

    @property
    def theta(self) -> xr.DataArray:
        """The factor on the stddev, per cell. Several variables stack along ``variable``."""
        return self._stacked("theta")

    @property
    def count(self) -> xr.DataArray:
        """The cases used, per cell."""
        return self._stacked("count")

    @property
    def parameters(self) -> xr.Dataset:
        """Everything fitted for one variable, with the sums and the counts of cases left out."""
        if len(self) > 1:
            raise ValueError(self._advice("parameters"))
        return next(iter(self._fits.values())).dataset()

    @property
    def method(self) -> str:
        """As given to ``fit``. For ``"auto"``, `parameters` has each cell's ``uses_ratio``."""
        return self._setting("method")

    @property
    def realization(self) -> str | None:
        """The member dim; None after a fit on moments."""
        return self._setting("realization")

    @property
    def sample(self) -> tuple[str, ...]:
        """The dims that were reduced."""
        return self._setting("sample")

    @property
    def feature(self) -> tuple[str, ...]:
        """The dims that keep their own θ."""
        return self._setting("feature")

    @property
    def groupby(self) -> str | None:
        """The label of the groups that keep their own θ."""
        return self._setting("groupby")

    @property
    def window(self) -> int | None:
        """The width of the window round each group."""
        return self._setting("window")

    @property
    def ensemble_size(self) -> int | None:
        """The length of the member dim in training; the largest, after merging."""
        return self._setting("ensemble_size")

    @property
    def units(self) -> str | None:
        """The units of the training forecasts."""
        return self._setting("units")

    @property
    def periods(self) -> tuple[Period, ...]:
        """The first and last start time of each fit or update."""
        return self._shared("periods", lambda fit: tuple(p[:2] for p in fit.settings.periods))

    @property
    def bounds(self) -> Bounds | None:
        """The physical limits on the products. Inferred ones make a lazy model compute."""
        if any(fit.settings.bounds_inferred for fit in self._fits.values()):
            self._keep_computed()
        return self._shared("bounds", lambda fit: bounds_in_force(fit.settings, fit.arrays))

    def compute(self, **options: Any) -> Model:
        """The model with everything computed. ``options`` are those of `dask.compute`."""
        if not self._pending:
            return self
        import dask

        return dask.compute(self, **options)[0]

    def persist(self, **options: Any) -> Model:
        """The model with its results held by the scheduler, as in `dask.persist`."""
        import dask

        return dask.persist(self, **options)[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file (``.nc``) or a torch dump (``.pt``), atomically.

        A lazy model is computed, and keeps the result.
        """
        storage.save(records_of(self), path)

    def attach_to(self, path: str | os.PathLike[str]) -> None:
        """Store the model in the attributes of an existing netCDF file or zarr store."""
        attach_to(records_of(self), path)

    def to_torch(self) -> torch.nn.Module:
        """A layer that gives the ``(mean, stddev)`` of ``transform``, with gradients.

        Call it with members of shape ``(R, N, *features)`` or a ``(mean, stddev)`` pair, in the
        model's units and with its features in the order of `feature`. Pass by name each predictor
        and, if the model depends on dates, the N starts as ``time``.

        Examples
        --------
        >>> import torch, xvarscale
        >>> layer = xvarscale.tutorial.ensemble().varscale.fit("obs", feature=["lat"]).to_torch()
        >>> mean, stddev = layer(torch.randn(11, 5, 18))
        >>> stddev.shape
        torch.Size([5, 18])
        """
        from xvarscale.estimator.layer import Layer

        if len(self) > 1:
            raise ValueError(self._advice("layers"))
        self._keep_computed()
        return Layer(*next(iter(self._fits.items())))

    def _advice(self, what: str) -> str:
        first = self.variables[0]
        return f"The variables {list(self)} differ in their {what}. Ask one: model[{first!r}]."

    def _shared(self, what: str, of: Callable[[Fitted], Any]) -> Any:
        first, *others = map(of, self._fits.values())
        if any(other != first for other in others):
            raise ValueError(self._advice(what))
        return first

    def _setting(self, name: str) -> Any:
        return self._shared(name, lambda fit: getattr(fit.settings, name))

    def _stacked(self, name: str) -> xr.DataArray:
        if any(name not in fit.names for fit in self._fits.values()):
            raise ValueError(f"This model holds only θ, as netcal saves it, and no {name}.")
        arrays = [fit.dataset([name])[name] for fit in self._fits.values()]
        if len(arrays) == 1:
            return arrays[0]
        try:
            return stack_variables(dict(zip(self, arrays, strict=True)))
        except ValueError:
            raise ValueError(self._advice(f"cells, so they have no common {name}")) from None

    def _keep_computed(self) -> None:
        computed = self.compute()
        for name, fit in self._fits.items():
            fit.arrays = computed._fits[name].arrays

    # Dask's collection protocol: one key per lazy variable.

    @property
    def _pending(self) -> dict[str, Any]:
        return {name: fit.arrays for name, fit in self._fits.items() if is_lazy(fit.arrays)}

    def __dask_graph__(self) -> Any:
        if not self._pending:
            return None
        from dask.highlevelgraph import HighLevelGraph

        return HighLevelGraph.merge(*(array.__dask_graph__() for array in self._pending.values()))

    def __dask_keys__(self) -> list[Any]:
        return [(array.name,) for array in self._pending.values()]

    def __dask_layers__(self) -> tuple[str, ...]:
        return tuple(array.name for array in self._pending.values())

    def __dask_tokenize__(self) -> Any:
        from dask.base import normalize_token

        return normalize_token(
            [(name, fit.settings, fit.coords, fit.arrays) for name, fit in self._fits.items()]
        )

    @property
    def __dask_optimize__(self) -> Any:
        import dask.array as da

        return da.Array.__dask_optimize__

    @property
    def __dask_scheduler__(self) -> Any:
        import dask.array as da

        return da.Array.__dask_scheduler__

    def __dask_postcompute__(self) -> Any:
        return _with_results, (self._without_graphs(),)

    def __dask_postpersist__(self) -> Any:
        return _with_graph, (self._without_graphs(), self.__dask_layers__())

    def _without_graphs(self) -> _Outline:
        pending = self._pending
        return _Outline(
            {k: replace(fit, arrays=None) if k in pending else fit for k, fit in self._fits.items()}
        )


class _Outline:
    """A model's fits with None for the lazy arrays; a class, so that Dask does not look inside."""

    def __init__(self, fits: dict[str, Fitted]):
        self.fits = fits


def _with_results(results: Sequence[Any], outline: _Outline) -> Model:
    remaining = iter(results)
    return Model(
        {
            name: replace(fit, arrays=next(remaining)) if fit.arrays is None else fit
            for name, fit in outline.fits.items()
        }
    )


def _with_graph(
    graph: Any, outline: _Outline, layers: Sequence[str], rename: Mapping[str, str] | None = None
) -> Model:
    return _with_results([in_graph(graph, (rename or {}).get(key, key)) for key in layers], outline)


def stack_variables(results: Mapping[str, Any]) -> Any:
    """Each variable's DataArray or Dataset along ``variable``; a ValueError if cells differ."""
    first, *others = results.values()
    if any(dict(other.sizes) != dict(first.sizes) for other in others):
        raise ValueError(f"{list(results)} are on different dims.")
    everywhere = [key for key in first.coords if all(key in other.coords for other in others)]
    parts = [item.drop_vars(set(item.coords) - set(everywhere)) for item in results.values()]
    names = xr.Variable("variable", list(results))
    return xr.concat(parts, names, coords="different", compat="equals", join="exact")


def fits_of(model: Model) -> Mapping[str, Fitted]:
    """A model's fits by variable, for the layers above."""
    if not isinstance(model, Model):
        raise TypeError(
            f"Expected a Model, not {type(model).__name__}. Get one from `ds.varscale.fit(...)` "
            "or `xvarscale.load(path)`."
        )
    return model._fits


def records_of(model: Model) -> dict[str, Record]:
    """A model as storage takes it. A lazy one is computed, and keeps the result."""
    fits = fits_of(model)
    model._keep_computed()
    return {name: fit.to_record() for name, fit in fits.items()}


def from_records(records: Mapping[str, Record]) -> Model:
    """The reverse of `records_of`."""
    return Model({name: Fitted.from_record(name, record) for name, record in records.items()})


def load(path: str | os.PathLike[str]) -> Model:
    """Open a saved model. This never runs code from the file.

    Parameters
    ----------
    path
        A netCDF model file, a torch dump (ours or netcal's), or any netCDF file or zarr store
        that has a model attached.
    """
    return from_records(storage.load(path))
