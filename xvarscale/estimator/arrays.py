"""The estimator's input: netcal's conventions for ``X`` and ``y``, checked and made plain."""

import sys
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.kernels.moments import is_present
from xvarscale.kernels.source import Source
from xvarscale.kernels.threads import cores

_FORMS = (
    "Pass a (mean, stddev) pair, each of shape (N,) or (N, D), or one array of members of shape "
    "(R, N) or (R, N, D)."
)
HOST_DEVICES = ("cpu",)  # whose memory the kernels can read
VALUES_PER_BLOCK = 2**24  # bounds the float64 temporaries on the device


class Forecasts:
    """``X``, with the shape of its cases and the labels that pandas gave them.

    Attributes
    ----------
    shape
        N, then the feature axes: those longer than 1, or else one of length 1, as in netcal.
    ensemble_size
        R, or 0 for a pair.
    index, columns
        Labels of the samples and of the features, or None.
    """

    def __init__(self, X: Any) -> None:
        self.index: pd.Index | None = None
        self.columns: pd.Index | None = None
        self.ensemble_size = 0
        self._dims: pd.Index | None = None
        self._stddev: Any = None
        if isinstance(X, tuple | list):
            self._read_pair(X)
        else:
            self._read_members(X)
        self.kept = (False,) + (True,) * (len(self.shape) - 1)  # axis 0 holds the samples
        self._given = X if self._stddev is None else X[1]

    def source(self, *, spread_only: bool = False) -> Source:
        """The forecasts for the kernels. ``spread_only`` spares reading a pair's mean."""
        values = self._stddev if spread_only and self._stddev is not None else self._values
        if self._stddev is not None:
            source = Source("X", self._cases(values), self._cases(self._stddev), threads=cores())
        elif is_tensor(values) and values.device.type not in HOST_DEVICES:
            mean, variance, size = map(self._cases, member_moments(values))
            source = Source("X", mean, variance, True, size, len(values), cores())
        else:
            members = _on_host(values).reshape(len(values), *self.shape)
            source = Source("X", members.transpose(*range(1, members.ndim), 0), threads=cores())
        if is_tensor(values):
            import torch

            dtype = values.dtype if values.is_floating_point() else torch.float64
            source.epsilon = torch.finfo(dtype).eps
        return source

    def observed(self, y: Any) -> np.ndarray:
        """``y`` in the shape of the cases."""
        if y is None:
            raise TypeError("y is missing. Pass the observations, of shape (N,) or (N, D).")
        values = _numeric(y, "y")
        if _case_shape(values.shape) != self.shape:
            raise ValueError(
                f"y has shape {tuple(values.shape)}, but X holds cases of shape {self.shape}. "
                "Give one observation per case; an ensemble has its members along axis 0."
            )
        self._adopt_labels(y, "y")
        return self._cases(values)

    def result_dtype(self) -> np.dtype:
        """What the kernels should write: float32 for floats up to that size, else float64."""
        values = self._values if self._stddev is None else self._stddev
        is_float = values.is_floating_point() if is_tensor(values) else values.dtype.kind == "f"
        return np.dtype(np.float32 if is_float and values.dtype.itemsize <= 4 else np.float64)

    def in_kind(self, result: np.ndarray) -> Any:
        """A result as a tensor or a masked array, if the spread came as one."""
        if is_tensor(given := self._given):
            import torch

            dtype = given.dtype if given.is_floating_point() else widest_float(given)
            return torch.from_numpy(result).to(dtype).to(given.device)
        if isinstance(self._given, np.ma.MaskedArray):
            return np.ma.masked_invalid(result, copy=False)
        return result

    @property
    def needs_gradient(self) -> bool:
        """Whether the spread comes from a tensor that has one."""
        return is_tensor(self._given) and self._given.requires_grad

    def scaled_stddev(self, theta: np.ndarray) -> Any:
        """θ times the stddev, worked out by torch."""
        from xvarscale.estimator.tensors import moments

        given = self._given
        _, variance, _ = moments(given, None if self._stddev is None else given)
        stddev: Any = theta * np.sqrt(variance.reshape(self.shape))
        return stddev.tensor.to(given.dtype)

    def _read_pair(self, X: Any) -> None:
        if len(X) != 2:
            raise ValueError(f"X is a {type(X).__name__} of {len(X)} items. {_FORMS}")
        self._values, self._stddev = _numeric(X[0], "the mean"), _numeric(X[1], "the stddev")
        mean, stddev = tuple(self._values.shape), tuple(self._stddev.shape)
        if len(stddev) > max(2, len(mean)) and stddev[-1] == stddev[-2]:
            raise ValueError(
                f"The stddev has shape {stddev}, as covariance matrices do, and those cannot be "
                "scaled. Pass the square roots of their diagonals."
            )
        self.shape = _case_shape(mean)
        if not mean or _case_shape(stddev) != self.shape:
            raise ValueError(f"The mean has shape {mean} and the stddev {stddev}. {_FORMS}")
        self._adopt_labels(X[0], "the mean")
        self._adopt_labels(X[1], "the stddev")

    def _read_members(self, X: Any) -> None:
        if isinstance(X, xr.DataArray | xr.Dataset):
            raise TypeError(
                f"X is a {type(X).__name__}, whose dims would be taken by position. Use "
                "`X.varscale`, or pass an array with the members along axis 0."
            )
        self._values = _numeric(X, "X")
        shape = tuple(self._values.shape)
        if len(shape) < 2:
            raise ValueError(f"X has shape {shape}. {_FORMS}")
        if shape[0] < 2:
            raise ValueError(
                f"X has shape {shape}, and a spread needs at least two members along axis 0."
            )
        self.ensemble_size, self.shape = shape[0], _case_shape(shape[1:])
        if isinstance(X, pd.DataFrame):
            self.index = X.columns  # its rows are the members

    def _cases(self, values: Any) -> np.ndarray:
        return _on_host(values).reshape(self.shape)

    def _adopt_labels(self, values: Any, name: str) -> None:
        if isinstance(values, xr.DataArray):
            check_order(pd.Index(values.dims), self._dims, f"The dims of {name}")
            self._dims = pd.Index(values.dims)
        if isinstance(values, pd.Series | pd.DataFrame):
            check_order(values.index, self.index, f"The rows of {name}")
            self.index = values.index if self.index is None else self.index
        if isinstance(values, pd.DataFrame):
            check_columns(values.columns, self.columns, name)
            self.columns = values.columns if self.columns is None else self.columns


def check_order(labels: pd.Index, expected: pd.Index | None, subject: str) -> None:
    """Arrays pair by position, so the same labels in another order can only be a mistake."""
    if expected is not None and not labels.equals(expected) and set(labels) == set(expected):
        raise _out_of_order(subject)


def check_columns(columns: pd.Index, expected: pd.Index | None, name: str) -> None:
    """Refuse any column that has moved. Wholly other names are no mistake."""
    if expected is not None and not columns.equals(expected):
        known = set(expected)
        if any(new != old and new in known for new, old in zip(columns, expected, strict=False)):
            raise _out_of_order(f"The columns of {name}")


def _out_of_order(subject: str) -> ValueError:
    return ValueError(
        f"{subject} have the forecasts' labels in another order. Reorder them, or pass "
        "`.to_numpy()` to pair by position."
    )


def is_tensor(values: Any) -> bool:
    """Whether this is a torch tensor, without importing torch to find out."""
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def _on_host(values: Any) -> np.ndarray:
    """A tensor's values, shared with it if it is on the host. NumPy has no bfloat16."""
    if not is_tensor(values):
        return values
    return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy(force=True)


def _case_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:1], *([length for length in shape[1:] if length != 1] or [1])) if shape else ()


def _numeric(values: Any, name: str) -> Any:
    """A tensor as it is, and anything else as a NumPy array with NaN for what is missing."""
    if is_tensor(values):
        dtype, is_real = values.dtype, not values.is_complex()
    else:
        if isinstance(values, pd.Series | pd.DataFrame):
            frame, values = values, values.to_numpy()
            if values.dtype == object and all(t.kind in "biuf" for t in pd.DataFrame(frame).dtypes):
                values = frame.to_numpy(np.float64, na_value=np.nan)  # nullable dtypes
        elif not isinstance(values, np.ma.MaskedArray):
            values = np.asarray(values)
        dtype, is_real = values.dtype, values.dtype.kind in "biuf"
    if not is_real:
        raise TypeError(f"Found dtype {dtype} in {name}. Convert it to real numbers.")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, values.data) if values.mask.any() else values.data
    return values


def member_moments(members: Any) -> Any:
    """The mean, variance and member count over axis 0, stacked, on the tensor's own device.

    This mirrors `kernels.moments.read_moments`, which cannot reach a GPU's memory.
    """
    import torch

    cases = max(1, VALUES_PER_BLOCK // members[:, 0].numel())
    return torch.cat([block_moments(block) for block in members.detach().split(cases, 1)], 1)


def block_moments(members: Any) -> Any:
    """The same at once, and with a gradient."""
    import torch

    members = members.to(widest_float(members))
    present = is_present.py_func(members)
    size = present.sum(0).to(members.dtype)
    # Distances from one member give identical members a variance of exactly 0.
    shift = members.detach().where(present, -torch.inf).amax(0)
    distance = (members - shift).where(present, 0)
    offset = distance.sum(0) / size
    variance = (distance - offset).where(present, 0).square().sum(0) / size
    return torch.stack([shift + offset, variance.where(size > 1, torch.nan), size])


def widest_float(tensor: Any) -> Any:
    """The most precise dtype on a tensor's device."""
    import torch

    return torch.float32 if tensor.device.type == "mps" else torch.float64  # Apple's has no float64
