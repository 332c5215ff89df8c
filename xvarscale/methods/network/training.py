"""Training all the networks at once, in torch, by least CRPS."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch.nn.functional import embedding as rows  # which is faster than indexing
from torch.nn.functional import silu

from xvarscale.distributions import Distribution
from xvarscale.distributions.warped import warp
from xvarscale.methods.emos.held_out import GAP, surest
from xvarscale.methods.network.perceptron import CODE, HIDDEN, LIMITS, NETWORKS, Correction, forward
from xvarscale.methods.network.sampling import FAR, Sample, Sites

BATCH, STEPS, EPOCHS = (128, 256), (240, 3000), 30  # the first two are limits
RATE, DECAY = 0.01, 0.03  # of AdamW
CHECKS, PATIENCE = 12, 3  # training ends after so many checks, or so many without a new best
SCORED, COMPARED = 2**12, 2**10  # cases of each network's own fold, and cases that all forecast
WEIGHTS = (0.25, 0.5, 0.75, 1.0)  # of the correction
# The CRPS is an integral over quantile levels. Chebyshev's nodes reach well into the tails.
ANGLES = np.pi * (np.arange(12) + 0.5) / 12
LEVELS, LEVEL_WEIGHTS = (1 - np.cos(ANGLES)) / 2, np.sin(ANGLES)

_ONE_AT_A_TIME = threading.Lock()


class Trained(NamedTuple):
    """The networks, along the first axis of each array."""

    weight: float
    gain: float  # the share of the CRPS that they saved on held-out starts
    weights: list[np.ndarray]
    biases: list[np.ndarray]
    codes: np.ndarray  # over (network, cell, number)


def check_device(name: str) -> None:
    """Refuse a device that cannot hold a tensor."""
    try:
        torch.zeros(1, device=name).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        why = str(error).partition("\n")[0]
        raise ValueError(f"torch cannot use device={name!r}: {why}. Use device='cpu'.") from None


def train(
    sample: Sample, sites: Sites, family: Distribution, reshapes: bool, seed: int, device: str
) -> Trained:
    """Held-out starts choose when to stop, and how much of the correction to apply."""
    with _on_its_own():
        networks = _Networks(sample, sites, family, reshapes, seed, device)
        steps = int(np.clip(EPOCHS * sample.start.size / networks.batch, *STEPS)) // CHECKS
        losses, states = networks.held_out_losses(networks.now, [0.0]), []
        for check in _with_progress(range(CHECKS)):
            states.append(networks.advance(steps))
            losses += networks.held_out_losses(states[-1], WEIGHTS)
            if check - np.sum(losses[1:], axis=1).argmin() // len(WEIGHTS) >= PATIENCE:
                break
        best = surest(np.array(losses))
        check, level = divmod(max(best - 1, 0), len(WEIGHTS))
        gain = 1 - losses[best].sum() / losses[0].sum() if best else 0.0
        return Trained(WEIGHTS[level] * (best > 0), gain, *networks.as_arrays(states[check]))


def _with_progress(checks: range) -> Iterable[int]:
    console = Console(stderr=True)
    is_seen = console.is_jupyter or console.file.isatty()
    return track(checks, "training", console=console, transient=True) if is_seen else checks


@contextmanager
def _on_its_own() -> Iterator[None]:
    """With gradients whatever the caller's mode, and on one thread, as sums depend on the count."""
    with _ONE_AT_A_TIME, torch.inference_mode(False), torch.enable_grad():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


class _Networks:
    """A state is a list: each layer's weights, their biases, the traits' loading, the embeddings.

    Cases are given by their positions in the sample, over (network, case).
    """

    def __init__(
        self, sample: Sample, sites: Sites, family: Any, reshapes: bool, seed: int, device: Any
    ):
        self.random, self.device, self.sites = np.random.default_rng(seed), device, sites
        self.count, self.is_bounded = sample.start.size, (abs(sample.errors[:, 1:]) < FAR).any()
        self.batch = int(np.clip(self.count // 64, *BATCH))
        self.features, self.errors = self.tensor(sample.features), self.tensor(sample.errors)
        self.weight = self.tensor(sample.weight / sample.weight.mean(dtype=float))
        self.reach = self.tensor(np.outer(sample.known, [1, 1, reshapes, reshapes]))
        self.traits = self.tensor(sites.traits[sample.cell])
        self.places = self.tensor(sites.places[sample.cell], torch.long)
        self.own = self.tensor(range(NETWORKS), torch.long)[:, None, None]
        self.levels, self.level_weights = self.tensor(LEVELS), self.tensor(LEVEL_WEIGHTS)
        self.quantiles = self.tensor(family.standard_quantile(LEVELS))
        self.refits = self.tensor(sample.refits).flatten(0, 1)
        self._cut_folds(sample.start, sample.fold)

        sizes = (sample.features.shape[1] + CODE, *HIDDEN, len(LIMITS))
        shapes = [*pairwise(sizes), (sites.traits.shape[1], CODE)]
        *weights, loading = (self.random.normal(0, a**-0.5, (NETWORKS, a, b)) for a, b in shapes)
        weights[-1] *= 0  # so that they start from the linear model
        biases = [np.zeros((NETWORKS, size)) for size in sizes[1:]]
        embeddings = np.zeros((NETWORKS, sites.places.max(initial=0) + 1, CODE))
        state = (*weights, *biases, loading / 3, embeddings)
        self.now = [self.tensor(values).requires_grad_() for values in state]
        self.optimiser = torch.optim.AdamW(self.now, RATE, weight_decay=DECAY, fused=True)

    def tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """On the device."""
        return torch.as_tensor(values, dtype=dtype, device=self.device)

    def _cut_folds(self, start: np.ndarray, fold: np.ndarray) -> None:
        """Each network goes without a fold and, as errors persist, without the starts beside it."""
        firsts = np.append(np.flatnonzero(np.diff(start, prepend=-1)), self.count)
        edges = np.searchsorted(fold, np.arange(NETWORKS + 1)[:, None])
        cuts, gap = np.searchsorted(firsts, edges), min(GAP, firsts.size // NETWORKS // 4)
        self.left_out = [firsts.take(x, mode="clip") for x in (cuts[:-1] - gap, cuts[1:] + gap)]
        self.scored = _evenly(edges[:-1], np.diff(edges, axis=0), SCORED)
        self.compared = _evenly(0 * edges[1:], self.count, COMPARED)

    def advance(self, steps: int) -> list[torch.Tensor]:
        """Take some steps. Their mean state has less of the batches' noise than the last."""
        first, stop = self.left_out
        mean = [torch.zeros_like(values) for values in self.now]
        for _ in range(steps):
            drawn = self.random.integers(0, self.count - stop + first, (NETWORKS, self.batch))
            cases = self.tensor((stop + drawn) % self.count, torch.long)
            self.optimiser.zero_grad()
            self._crps(self._outputs(self.now, cases), cases, refit=True).sum().backward()
            self.optimiser.step()
            for total, values in zip(mean, self.now, strict=True):
                total.add_(values.detach(), alpha=1 / steps)
        return mean

    @torch.no_grad()
    def held_out_losses(self, state: list[torch.Tensor], weights: Any) -> list[np.ndarray]:
        """For each weight, the CRPS on each fold that their mean would have had.

        Only one network has not seen a fold. Their mean beats a single one by as much as they
        disagree, which any cases show (Krogh and Vedelsby 1995).
        """
        scored, compared = (self.tensor(x, torch.long) for x in (self.scored, self.compared))
        unseen, each = self._outputs(state, scored), self._outputs(state, compared)
        losses = []
        for weight in weights:
            together = self._crps(weight * each.mean(0, keepdim=True), compared[:1])
            ambiguity = self._crps(weight * each, compared).mean() - together
            losses.append(self._crps(weight * unseen, scored) - ambiguity)
        return [loss.numpy(force=True).astype(float) for loss in losses]

    def as_arrays(self, state: list[torch.Tensor]) -> tuple[Any, Any, np.ndarray]:
        """The weights, the biases, and every cell's codes."""
        *layers, loading, embeddings = (values.numpy(force=True) for values in state)
        codes = self.sites.traits @ loading
        for place in self.sites.places.T:
            codes += embeddings[:, place]
        return layers[: len(layers) // 2], layers[len(layers) // 2 :], codes

    def _outputs(self, state: list[torch.Tensor], cases: torch.Tensor) -> Any:
        *layers, loading, embeddings = state
        places = rows(cases, self.places) + self.own * embeddings.shape[1]
        code = rows(cases, self.traits) @ loading + rows(places, embeddings.flatten(0, 1)).sum(2)
        inputs, depth = torch.cat([rows(cases, self.features), code], -1), len(layers) // 2
        return forward(inputs, layers[:depth], layers[depth:], silu) * rows(cases, self.reach)

    def _crps(self, outputs: torch.Tensor, cases: torch.Tensor, *, refit: bool = False) -> Any:
        """Each network's mean pinball loss, on the fitted power.

        With ``refit`` a network corrects the linear fit that lacked its fold. Any other would pass
        on what it knows of that fold, which then could not judge.
        """
        shift, stretch, skew, tail = Correction.of(outputs[..., None, :].unbind(-1), torch)
        if refit:
            own = rows(cases[..., None] * NETWORKS + self.own, self.refits)
            shift, stretch = own[..., 0] + own[..., 1].exp() * shift, own[..., 1].exp() * stretch
        observed, lower, upper = rows(cases[..., None], self.errors).unbind(-1)
        quantiles = shift + stretch * warp(self.quantiles, skew, tail, torch)
        errors = observed - (quantiles.clamp(lower, upper) if self.is_bounded else quantiles)
        pinball = errors * self.levels + errors.neg().relu()
        return (pinball @ self.level_weights * self.weight.take(cases)).mean(1)


def _evenly(first: np.ndarray, length: Any, most: int) -> np.ndarray:
    """Equally many positions from each run of cases."""
    count = min(most, np.max(length))
    return first + np.arange(count) * length // count
