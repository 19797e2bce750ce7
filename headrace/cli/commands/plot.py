"""The load, and each policy's lag and pipelines, as one picture."""

from collections.abc import Mapping
from pathlib import Path

from headrace.scaling.simulator import Outcome
from headrace_checkpoint import ConfigError, HeadraceError

_FORMATS = (".png", ".svg", ".pdf")


class Plot:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise ConfigError(f"cannot plot to {path}: its name must end in one of {', '.join(_FORMATS)}")
        if not path.parent.is_dir():
            raise ConfigError(f"cannot plot to {path}: there is no folder {path.parent}. Create it first.")
        try:
            # Not pyplot, which would look for a display.
            from matplotlib.figure import Figure
        except ImportError as error:
            raise ConfigError("--plot needs matplotlib: pip install 'headrace[plot]'") from error
        self._path = path
        self._figure = Figure(figsize=(9, 5), dpi=90, layout="constrained")

    def draw(self, outcomes: Mapping[str, Outcome]) -> None:
        outcome = next(iter(outcomes.values()))  # All have the same input.
        unit, unit_s = ("hours", 3600) if len(outcome.lag) > 3 * 3600 else ("minutes", 60)
        times = [second / unit_s for second in range(len(outcome.lag))]
        load, lag, pipelines = self._figure.subplots(3, sharex=True)
        load.plot(times, outcome.input_per_s, linewidth=0.5, color="0.3")
        pipelines.fill_between(times, outcome.useful, step="post", color="0.85", label="fewest possible")
        for index, (policy, each) in enumerate(outcomes.items()):
            lag.plot(times, each.lag, linewidth=0.8, color=f"C{index}")
            pipelines.step(times, each.pipelines, where="post", linewidth=1, color=f"C{index}", label=policy)
        self._figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize="small")
        pipelines.locator_params(axis="y", integer=True, nbins=4)
        pipelines.set_xlabel(unit)
        for axes, label in ((load, "records a second"), (lag, "lag in records"), (pipelines, "pipelines")):
            axes.set_ylabel(label)
            axes.set_ylim(bottom=0)
            axes.margins(x=0)
            axes.spines[["top", "right"]].set_visible(False)
        try:
            self._figure.savefig(self._path)
        except OSError as error:
            raise HeadraceError(
                f"cannot write {self._path}: {error.strerror}. Choose another path."
            ) from None
