"""The main job on generated forecasts: fit θ, save it, reload it, apply it, and see if it helped.

python examples/demo.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import pandas as pd

import xvarscale

output = Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo")
output.mkdir(parents=True, exist_ok=True)

ds = xvarscale.tutorial.ensemble()
past, unseen = ds.sel(time=slice("2022")), ds.sel(time="2023")

print("1. Fit on four years of weekly forecasts. (A first run also compiles the kernels.)\n")
model = past.varscale.fit(target="obs")
print(model)

print(f"\n2. Save the model as {output / 'model.nc'}, reload it, and apply it to a fifth year.\n")
model.save(output / "model.nc")
model = xvarscale.load(output / "model.nc")
calibrated = unseen.varscale.transform(model)
print(calibrated.data_vars)

print("\n3. The data were generated with a known θ. Both are averaged over the grid here.\n")
thetas = {"fitted θ": model.theta, "known θ": ds.true_theta}
table = pd.DataFrame(
    {name: theta.mean(["lat", "lon"]).to_series() for name, theta in thetas.items()}
)
print(table.rename_axis(index=None, columns="lead").round(2))

print("\n4. Before and after, on the fifth year.\n")
scores = unseen.varscale.verify("obs", model, feature=[])
rows = {
    "CRPS (K)": (scores.crps, "lower"),
    "negative log-likelihood": (scores.nll, "lower"),
    "spread ÷ error": (scores.spread_skill, "1"),
    "share in the 50% interval": (scores.coverage.sel(interval=0.5), "0.5"),
    "share in the 90% interval": (scores.coverage.sel(interval=0.9), "0.9"),
}
print(f"{'':26}{'raw':>7}{'calibrated':>12}{'best':>7}")
for name, ((before, after), best) in rows.items():
    print(f"{name:26}{before.item():7.3f}{after.item():12.3f}{best:>7}")

by_lead = unseen.varscale.verify("obs", model, feature="step")
xvarscale.plot.summary(by_lead, model).savefig(output / "summary.png", dpi=110)
print(f"\nThe picture is in {output / 'summary.png'}")
