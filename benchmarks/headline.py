"""The main job on 1 GB of float32 with 50 members, beside netcal and xarray."""

import subprocess
import sys
import tracemalloc

from netcal.regression import VarianceScaling

import xvarscale  # noqa: F401
from benchmarks.ensembles import ensemble, members_first, read, xarray_theta
from benchmarks.timing import best_times, print_table

IMPORT = (
    "import time, xarray; start = time.perf_counter(); import xvarscale; "
    "print(time.perf_counter() - start)"
)


def comparisons(ds):
    """Each piece of work, and its rivals with ours first."""
    members, observed = members_first(ds.x), ds.obs.values
    model, theirs = ds.varscale.fit("obs"), VarianceScaling().fit(members, observed)
    lazy = ds.chunk(time=10).persist()  # about 50 MB a chunk
    monthly = ds.assign_coords(month=ds.time.dt.minute // 5)
    area = ds.cell / ds.cell.size + 0.1

    def fit():
        return ds.varscale.fit("obs")

    def stretch_by_hand():
        mean = ds.x.mean("member", skipna=False)
        return mean + model.theta.astype("f4") * (ds.x - mean)

    yield "fit", fit, "netcal", lambda: VarianceScaling().fit(members, observed)
    yield "fit", fit, "threaded read", lambda: read(ds.x, ds.obs)
    yield (
        "fit, Dask",
        lambda: lazy.varscale.fit("obs").compute(),
        "xarray",
        lambda: xarray_theta(lazy.x, lazy.obs).compute(),
    )
    yield (
        "transform",
        lambda: ds.varscale.transform(model),
        "netcal",
        lambda: theirs.transform(members),
    )
    yield "rescale", lambda: ds.varscale.rescale(model), "xarray", stretch_by_hand
    yield "fit, weighted", lambda: ds.varscale.fit("obs", weights=area), "plain fit", fit
    yield "fit, 12 groups", lambda: monthly.varscale.fit("obs", groupby="month"), "plain fit", fit


def row(work, ours, peer, theirs):
    times = best_times({"ours": ours, "peer": theirs}, repeats=10)
    ratio = times["ours"] / times["peer"]
    verdict = f"{1 / ratio:.1f}× as fast" if ratio < 0.9 else f"{ratio:.2f}× the time"
    return work, f"{times['ours']:.3f}", peer, f"{times['peer']:.3f}", verdict


def peak_bytes(function):
    """The most that a call allocates at once. The kernels allocate only through NumPy."""
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main():
    ds = ensemble(200, 50, 25_600)
    rows = (row(*comparison) for comparison in comparisons(ds))
    print_table(["Work", "Ours, s", "Peer", "Peer, s", "Result"], rows)
    model = ds.varscale.fit("obs")
    fit_share = peak_bytes(lambda: ds.varscale.fit("obs")) / ds.x.nbytes
    rescale_share = peak_bytes(lambda: ds.varscale.rescale(model)) / ds.x.nbytes - 1
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]
    print(f"\nMemory on top of the input: fit {fit_share:.2%}")
    print(f"Memory on top of the input and the output: rescale {rescale_share:.2%}")
    print(f"import xvarscale, on top of xarray: {min(imports):.3f} s")


if __name__ == "__main__":
    main()
