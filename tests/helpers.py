"""Guards shared by the tests."""

import dask


def nothing_computes():
    """A context in which any Dask computation fails the test."""

    def refuse(*args, **kwargs):
        raise AssertionError("computed early")

    return dask.config.set(scheduler=refuse)
