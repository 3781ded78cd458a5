"""Trains, measures and plots the rungs of ladder.ipynb. You need not read it to climb the ladder.

It uses only pong_pg's public interface, so you can copy it for experiments of your own.
"""

import math
import tempfile
from functools import partial

import loky
import matplotlib.pyplot as plt
import pandas as pd
from scipy import stats

import pong_pg

NO_EXTRAS = {"evaluate": False, "video": False, "curve": False}
# The ladder trains many agents, so it uses the network that learns soonest, and every sample.
EVERY_RUN = NO_EXTRAS | {"network": "correlation", "sample_share": 1}
NUMBER_FORMATS = {"Variance": ".3f", "Agreement": ".2f", "Score": ".1f", "Ratio spread": ".3f"}


def train_one_seed(settings, seed):
    """Returns a table with a row of metrics for each update. Every row has the final score."""
    with tempfile.TemporaryDirectory() as folder:
        result = pong_pg.train(EVERY_RUN | settings | {"seed": seed, "out": folder, "workers": 1})
        metrics = pd.read_csv(result.out / "metrics.csv")
    return metrics.assign(seed=seed, final_score=result.score_sticky)


def margin_of_mean(values):
    """Half the width of the 95% interval of the mean, by Student's t."""
    return stats.t.ppf(0.975, len(values) - 1) * values.sem()


def interval_of_change(before, after):
    """Welch's 95% interval of the change in the mean. Both rungs have the same number of seeds."""
    change = after.mean() - before.mean()
    error_before = before.sem() ** 2
    error_after = after.sem() ** 2
    error = error_before + error_after
    if error == 0:  # This happens when every seed scores -21.
        return change, change
    degrees_of_freedom = (len(after) - 1) * error**2 / (error_before**2 + error_after**2)
    margin = stats.t.ppf(0.975, degrees_of_freedom) * math.sqrt(error)
    return change - margin, change + margin


def verdict(low, high):
    if low > 0:
        return "higher than the rung before"
    if high < 0:
        return "lower than the rung before"
    return "any change could be luck"


class Ladder:
    """Measures each rung on several seeds, and keeps the results for the plots."""

    def __init__(self, settings, seeds, steps, games, noise_steps, beginner_steps):
        """Trains the beginner, which is the policy at which every rung's noise is measured."""
        if seeds < 2:
            raise ValueError("An interval needs at least 2 seeds.")
        self.seeds = range(1, seeds + 1)  # The beginner has seed 0.
        self.steps = steps
        self.games = games
        self.noise_steps = noise_steps
        self.results = {}  # results[rung][quantity] has one number for each seed.
        self.metrics = {}  # metrics[rung] has a row for each update of each seed.
        # Unlike Python's own pools, loky can send a notebook's functions to another process.
        self.pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), seeds))
        self.folder = tempfile.TemporaryDirectory()
        brief = {"steps": beginner_steps, "num_envs": 256, "rollout_steps": 16}
        brief |= {"minibatch_size": 1024, "lr": 0.005}
        self.beginner = pong_pg.train(settings | EVERY_RUN | brief | {"out": self.folder.name}).out

    def train(self, settings):
        """Trains every seed, one on each core, and returns all their metrics in one table."""
        return pd.concat(self.pool.map(partial(train_one_seed, settings), self.seeds))

    def measure_noise(self, rung, settings):
        """Prints how noisy the gradient is that these settings give at the beginner."""
        # The learning rate is so small that the beginner stays as it is.
        still = {"init": self.beginner, "lr": 1e-12, "steps": self.noise_steps, "measure": True}
        by_seed = self.train(settings | still).groupby("seed")
        self.report(rung, "Variance", by_seed["gradient_variance"].mean())
        self.report(rung, "Agreement", by_seed["gradient_agreement"].mean())

    def measure_score(self, rung, settings, watch_ratio=False):
        """Trains from random weights with these settings, and prints the score."""
        scoring = {"evaluate": True, "eval_on": "engine", "eval_games": self.games}
        metrics = self.train(settings | scoring | {"steps": self.steps, "measure": watch_ratio})
        self.metrics[rung] = metrics
        by_seed = metrics.groupby("seed")
        if watch_ratio:
            after_last_epoch = metrics.filter(like="ratio_spread").columns[-1]
            self.report(rung, "Ratio spread", by_seed[after_last_epoch].median())
        scores = by_seed["final_score"].last()
        self.report(rung, "Score", scores)
        print("Each seed's score:", ", ".join(f"{score:.1f}" for score in scores))

    def report(self, rung, quantity, values):
        """Keeps a measurement, and prints how it compares with that of the rung before."""
        self.results.setdefault(rung, {})[quantity] = values
        style = NUMBER_FORMATS[quantity]
        line = f"{quantity:<13}{values.mean():>7{style}} ± {margin_of_mean(values):<10{style}}"
        before = self.results_before(rung).get(quantity)
        if before is not None:
            low, high = interval_of_change(before, values)
            line += f"{verdict(low, high)} ({low:+{style}} to {high:+{style}})"
        print(line.rstrip())

    def results_before(self, rung):
        rungs = list(self.results)
        position = rungs.index(rung)
        if position == 0:
            return {}
        return self.results[rungs[position - 1]]

    def plot_rungs(self):
        """Draws every rung's noise and score, with a dot for each seed."""
        titles = {
            "Variance": "Variance (lower is less noisy)",
            "Agreement": "Agreement (0 is pure noise)",
            "Score": f"Score after {self.steps:,} steps",
        }
        _, panels = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
        for axes, (quantity, title) in zip(panels, titles.items(), strict=True):
            for row, results in enumerate(self.results.values()):
                if quantity in results:
                    values = results[quantity]
                    axes.plot(values, [row] * len(values), "o", color=f"C{row}", alpha=0.6, ms=5)
                    axes.errorbar(values.mean(), row, xerr=margin_of_mean(values), fmt="k|", ms=12)
                else:
                    place = axes.get_yaxis_transform()
                    axes.text(0.03, row, "not measured", transform=place, va="center", color="grey")
            axes.set_title(title)
            axes.grid(axis="x", alpha=0.3)
        variance, agreement, score = panels
        variance.set_yticks(range(len(self.results)), list(self.results))
        variance.set(xscale="log", xlabel="each grid line is ten times the last")
        agreement.axvline(0, color="grey", linewidth=1)
        score.set_xlabel("above 0, the agent wins")
        score.axvline(0, color="grey", linewidth=1)

    def plot_learning(self):
        """Draws how fast each rung learned, and how far the ratio spread within an update."""
        figure, (learning, spread) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
        for rung, metrics in self.metrics.items():
            colour = f"C{list(self.results).index(rung)}"
            learning.plot(metrics.groupby("steps")["points_won"].mean(), color=colour, label=rung)
            by_epoch = metrics.set_index("seed").filter(like="ratio_spread")
            if not by_epoch.empty:
                typical = by_epoch.groupby("seed").median().mean()
                spread.plot(range(1, len(typical) + 1), typical, "o-", color=colour)
        learning.set(title="Share of points won, mean of the seeds", xlabel="steps of training")
        learning.locator_params(axis="x", nbins=3)
        learning.xaxis.set_major_formatter("{x:,.0f}")
        learning.axhline(0.5, color="black", linewidth=1, linestyle=":")
        spread.set(title="Ratio spread in a typical update", xlabel="gradient steps on the rollout")
        spread.set_ylim(bottom=0)
        figure.legend(loc="outside right center", frameon=False)
