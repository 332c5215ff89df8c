"""What a model remembers about its fit, beside the numbers."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from types import NoneType
from typing import Any

import numpy as np

Bounds = tuple[float | None, float | None]
Period = tuple[Any, ...]  # first and last start, then any first and last valid time; ISO dates
HeldOut = tuple[float, float, int]  # a start, its valid time or else 0, and its fold


@dataclass(frozen=True)
class Settings:
    """The settings of one variable's fit. All are known before anything is computed."""

    method: str
    feature: tuple[str, ...]
    sample: tuple[str, ...] = ()
    realization: str | None = None
    ensemble_size: int | None = None
    mean: str | None = None  # with `spread`, the variables of a forecast given as moments
    spread: str | None = None
    spread_is_variance: bool = False
    deterministic: bool = False
    units: str | None = None
    summing: str | None = None  # "totals" since the start or "amounts" per step, if that matters
    bounds: Bounds | None = None
    bounds_inferred: bool = False  # if so, they apply only where the observations respect them
    bounds_named: bool = True  # if not, the observations must also crowd against inferred bounds
    surveyed: bool = False  # whether the model keeps all the sums of `survey.SURVEY`
    groupby: str | None = None
    group_dim: str | None = None
    window: int | None = None
    cycle: int | None = None  # groups in the training calendar's year
    weighted: bool = False
    valid_time: str | bool = False  # the coordinate that was named, or whether times were passed
    periods: tuple[Period, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)  # the method's own
    predictors: tuple[tuple[Any, ...], ...] = ()  # each one's variable, statistic and units
    folds: int | None = None  # the number of them, after `cross_fit`
    held_out: tuple[HeldOut, ...] = ()

    @property
    def dims(self) -> tuple[str, ...]:
        """The dims of the parameters."""
        return self.feature if self.group_dim is None else (self.group_dim, *self.feature)

    def check_valid_time(self, name: str, roles: dict[str, Any]) -> None:
        """Refuse to detect the valid times of new data if the fit was told them."""
        if self.valid_time is True and "valid_time" not in roles:
            raise ValueError(
                f"{name!r} was fitted with valid_time=, or from the shell with an offset or a lead "
                "unit. Say in the same way when these forecasts verify."
            )

    def to_stored(self) -> dict[str, Any]:
        """As JSON-able data."""
        return asdict(self)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Settings:
        """The reverse of `to_stored`; a ValueError if a setting is not what a fit would write."""
        if unknown := set(stored) - {each.name for each in fields(cls)}:
            raise ValueError(f"it has {len(unknown)} unknown settings")
        settings = cls(**{key: _as_tuples(value) for key, value in stored.items()})
        for key, value in vars(settings).items():
            if not _IS_VALID.get(key, _is_a(str, NoneType))(value):
                raise ValueError(f"its setting {key!r} is not valid")
        _check_consistent(settings)
        return settings


def bounds_array(bounds: Bounds | None) -> np.ndarray:
    """The lower and upper bound, infinite where there is none."""
    lower, upper = bounds or (None, None)
    return np.array([-np.inf if lower is None else lower, np.inf if upper is None else upper])


def _check_consistent(settings: Settings) -> None:
    roles, periods = [*settings.dims, settings.realization], settings.periods
    lower, upper = bounds_array(settings.bounds)
    if (settings.groupby is None) != (settings.group_dim is None):
        raise ValueError("its groups are not valid")
    if len(set(roles)) < len(roles):
        raise ValueError("a dim has two roles")
    if not lower < upper:
        raise ValueError("its bounds are not in order")
    if settings.window is not None and settings.window >= (settings.cycle or 0):
        raise ValueError("its window does not fit its groups")
    folds = {fold for *_, fold in settings.held_out}
    if bool(folds) != bool(settings.folds) or not all(
        k in range(settings.folds or 0) for k in folds
    ):
        raise ValueError("its folds are not valid")
    if len({type(period[0]) is str for period in periods}) > 1:
        raise ValueError("its periods are not valid")


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _is_a(*kinds: type) -> Any:
    return lambda value: type(value) in kinds


def _is_tuple_of(test: Any, length: int | None = None) -> Any:
    return lambda items: (
        type(items) is tuple and length in (None, len(items)) and all(map(test, items))
    )


def _is_count(value: Any) -> bool:
    return value is None or (type(value) is int and 0 < value < 2**31)


def _is_period(value: Any) -> bool:
    is_whole = type(value) is tuple and len(value) in (2, 4)
    return is_whole and _is_span(*value[:2]) and _is_span(*value[-2:])


def _is_span(first: Any, last: Any) -> bool:
    kinds = {type(first), type(last)}
    return (kinds == {str} or kinds <= {int, float}) and first <= last


_is_option = _is_a(str, int, float, bool, NoneType)
_IS_VALID = {
    "method": _is_a(str),
    "options": lambda value: type(value) is dict and all(map(_is_option, value.values())),
    "predictors": _is_tuple_of(_is_tuple_of(_is_a(str, NoneType), 3)),
    "bounds": lambda value: value is None or _is_tuple_of(_is_a(float, NoneType), 2)(value),
    "valid_time": _is_a(str, bool),
    "held_out": _is_tuple_of(_is_tuple_of(_is_a(float, int), 3)),
    "periods": _is_tuple_of(_is_period),
    **dict.fromkeys(("feature", "sample"), _is_tuple_of(_is_a(str))),
    **dict.fromkeys(("ensemble_size", "window", "cycle", "folds"), _is_count),
    **dict.fromkeys(("spread_is_variance", "deterministic", "weighted", "surveyed"), _is_a(bool)),
    **dict.fromkeys(("bounds_inferred", "bounds_named"), _is_a(bool)),
}
