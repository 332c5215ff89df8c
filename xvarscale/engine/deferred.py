"""Values that may not be computed yet, so that the same NumPy code serves lazy and eager calls.

A deferred value is a 0-d Dask array whose one block is any Python object. Unlike a `Delayed`, it
stays in the array graph: building it materialises nothing, and reads are shared and fused.
"""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, takewhile
from traceback import walk_stack
from typing import Any
from uuid import uuid4

import numpy as np

from xvarscale._compat import dask_task_spec

OBJECT = np.empty((), object)  # the meta of a deferred value


def is_lazy(value: Any) -> bool:
    """Whether a value is a Dask collection with work to do. Does not import Dask."""
    return hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None


def later(function: Callable[..., Any], *values: Any) -> Any:
    """``function(*values)``: now, or deferred if any value is deferred or a Dask array."""
    if not any(map(is_lazy, values)):
        return function(*values)
    import dask.array as da

    axes = count()
    known = {i: value for i, value in enumerate(values) if not is_lazy(value)}
    pending = [
        item
        for value in values
        if is_lazy(value)
        for item in (value, tuple(next(axes) for _ in range(value.ndim)))
    ]
    call = partial(_call_with, function, known)
    return da.blockwise(call, (), *pending, concatenate=True, align_arrays=False, meta=OBJECT)


def _call_with(function: Callable[..., Any], known: dict[int, Any], *computed: Any) -> Any:
    values = list(computed)
    for position, value in known.items():
        values.insert(position, value)
    return function(*values)


def pick(arrays: Any, key: str, shape: Sequence[int], dtype: Any = np.float64) -> Any:
    """One of a (possibly deferred) dict of arrays, as a read-only array of ``shape``."""
    if not is_lazy(arrays):
        return _broadcast(arrays, key, shape)
    import dask.array as da

    axes = dict(enumerate(shape))
    meta = np.empty((0,) * len(shape), dtype)
    take = partial(_broadcast, key=key, shape=tuple(shape))
    return da.blockwise(take, tuple(axes), arrays, (), new_axes=axes, meta=meta, token=key)


def _broadcast(arrays: dict[str, np.ndarray], key: str, shape: Sequence[int]) -> np.ndarray:
    return np.broadcast_to(arrays[key], shape)


def after(arrays: Any, deferred: Any) -> Any:
    """Dask ``arrays`` as new tasks that start once ``deferred`` is known.

    A lazy model applied to its own training data would otherwise hold every chunk in memory
    until θ is ready. Reading the chunks twice is the lesser evil.
    """
    import dask.array as da
    from dask.base import tokenize
    from dask.core import flatten, toposort
    from dask.highlevelgraph import HighLevelGraph

    gate, keys = signal(deferred), list(flatten(arrays.__dask_keys__()))
    spec = dask_task_spec()
    token = tokenize(arrays.name, gate.name)
    old = spec.convert_legacy_graph(dict(arrays.__dask_graph__().cull(set(keys))))
    name, tasks, renamed = f"after-{token}", {}, dict[Any, Any]()
    for key in toposort(old, {key: old.keys() & task.dependencies for key, task in old.items()}):
        task = old[key]
        inputs = {other: renamed[other] for other in task.dependencies if other in renamed}
        if not inputs and not isinstance(task, spec.Task):  # data that are in memory anyway
            tasks[key] = task
            continue
        new = (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"
        renamed[key], task = new, task.substitute(inputs, key=new)
        tasks[new] = task if inputs else spec.Task(new, _first, task, spec.TaskRef((gate.name,)))
    for key in keys:
        tasks[name, *key[1:]] = spec.Alias((name, *key[1:]), renamed.get(key, key))
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[gate])
    return da.Array(graph, name, arrays.chunks, meta=arrays)


def _first(value: Any, *_awaited: Any) -> Any:
    return value


def signal(deferred: Any) -> Any:
    """A deferred value that is known once another is, and costs nothing to send to workers."""
    return later(partial(operator.is_, None), deferred)


def warn(message: str) -> None:
    """Warn at the user's own line, or from a task on a remote worker."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    level = 1 + len(list(takewhile(lambda module: module.startswith("xvarscale."), modules)))
    sys.modules.get("distributed", warnings).warn(message, UserWarning, stacklevel=level)


def as_deferred(value: Any) -> Any:
    """Any value as a deferred one, which a cluster then holds once and not in every task."""
    if is_lazy(value):
        return value
    name = f"constant-{uuid4().hex}"
    return in_graph({(name,): (partial(_first, value),)}, name)


def in_graph(graph: Any, name: str) -> Any:
    """The deferred value that a graph holds under ``name``."""
    import dask.array as da

    return da.Array(graph, name, (), meta=OBJECT)
