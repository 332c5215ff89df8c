"""Calibrate the uncertainty of a neural network that uses Monte-Carlo dropout.

    python examples/mc_dropout.py [OUTPUT_FOLDER]

Dropout that stays on at prediction time gives an ensemble. Its spread shows the network's doubt but
not the noise in the data, so it is too narrow. Variance scaling mends that with one factor (Laves
et al. 2020, MIDL).
"""

import sys
from pathlib import Path

import torch
from torch import nn

from xvarscale import VarianceScaling

output = Path(sys.argv[1] if len(sys.argv) > 1 else "build/mc_dropout")
torch.manual_seed(0)
torch.set_num_threads(1)  # the network is too small to share out

x = 6 * torch.rand(3000, 1) - 3
y = torch.sin(2 * x) + 0.4 * torch.randn_like(x)
train, calibrate, test = torch.arange(3000).chunk(3)

network = nn.Sequential(
    nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1)
)
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(300):
    optimizer.zero_grad()
    nn.functional.mse_loss(network(x[train]), y[train]).backward()
    optimizer.step()


@torch.no_grad()
def ensemble(inputs: torch.Tensor, members: int = 30) -> torch.Tensor:
    """Predictions of shape (members, samples, 1). Without `network.eval()`, dropout stays on."""
    return torch.stack([network(inputs) for _ in range(members)])


# Fit on data that the network has not seen: its training errors are too small.
scaling = VarianceScaling().fit(ensemble(x[calibrate]), y[calibrate])
scaling.save_model(output / "scaling.pt")
scaling = VarianceScaling().load_model(output / "scaling.pt")
print(f"θ = {scaling.theta_.item():.2f}")

members = ensemble(x[test])
error = (y[test] - members.mean(0)).abs()
stddevs = {"raw": members.std(0, correction=0), "calibrated": scaling.transform(members)}
for name, stddev in stddevs.items():
    inside = (error < 1.645 * stddev).float().mean()
    print(f"{name:>10}: {inside:.0%} of the test values lie in the 90% interval")
