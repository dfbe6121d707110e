"""`geoshot search-loss`: runs the search, and writes the loss file and its plot."""

import io
import json
import shutil
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import mean

import torch
from matplotlib.figure import Figure

from geoshot.app.cli.offline.work import Start, check_writable, load_with_notes, workplace
from geoshot.app.process.terminal import as_text, progress_display
from geoshot.app.settings import Settings
from geoshot.model.files import write_atomically
from geoshot.training.checkpoints import fingerprint
from geoshot.training.losses.objective import LossSettings
from geoshot.training.search.generator import LstmSearch, RandomSearch
from geoshot.training.search.loss_search import FINAL_LENGTH, ROUND, Findings, prepare_trial, search, split_classes
from geoshot.training.search.trials import Trial, running_trials
from geoshot.training.stage1.preparation import TrainOptions


@dataclass(frozen=True)
class SearchOptions:
    trials: int
    steps: int | None = None
    alone: bool = False
    strategy: str = "lstm"
    parallel: int | None = None
    validation: Path | None = None


def search_loss(settings: Settings, start: Start, out: Path, training: TrainOptions, options: SearchOptions) -> None:
    check_writable(out)
    plot = out.with_name(f"{out.name}.png")
    with progress_display() as progress, workplace(settings, out, start.cache, progress) as at:
        shots = load_with_notes(start.folder, progress).train
        others = load_with_notes(options.validation, progress).train if options.validation else None
        train, val = split_classes(shots, others, training.seed)
        network = start.network(settings, train, training.seed, at)
        trial = prepare_trial(network, train, val, training, options.steps, at)
        log = at.folder / f"{fingerprint(train + val, network.trunk_id(), training, trial.rate, trial.steps)}.trials"
        processes = options.parallel or min(ROUND, at.team.cores)
        torch.set_num_threads(1)
        generator = (LstmSearch if options.strategy == "lstm" else RandomSearch)(training.seed)
        with running_trials(trial, processes, max(1, at.team.cores // processes), log) as trials:
            found = search(
                generator, trials, options.trials, options.alone, progress, lambda *so_far: _plot(plot, *so_far)
            )
        shutil.rmtree(at.folder / "cache", ignore_errors=True)
    _write(out, found, options, trial)
    classes, steps = len({shot.group for shot in val}), FINAL_LENGTH * trial.steps
    print(f"Few-shot accuracy on {classes} validation classes, after {steps} steps:")
    print(f"  default loss          {mean(found.default_again):.1%}")
    print(f"  best of {len(found.rewards):<5} trials  {mean(found.best_again):.1%}  {_describe(found.best)}")
    if not found.beats_default:
        print("Nothing beat the default loss by more than chance, so the file holds the default loss.")
    else:
        print("A lead after short runs can be gone after a full one. Compare both bases with geoshot evaluate.")
    print(as_text(f"Wrote {out} and {plot}. Train with: geoshot train FOLDER --out FILE --loss {out}"))


def _write(out: Path, found: Findings, options: SearchOptions, trial: Trial) -> None:
    report = {
        "strategy": options.strategy,
        "steps": trial.steps,
        "learning_rate": trial.rate,
        "beats_default": found.beats_default,
        "best": found.best.model_dump(exclude={"search"}),
        "best_with_fresh_seeds": found.best_again,
        "default_with_fresh_seeds": found.default_again,
        "default": found.default,
        "rewards": found.rewards,
    }
    chosen = found.best if found.beats_default else LossSettings()
    write_atomically(out, json.dumps(chosen.model_dump() | {"search": report}, indent=1).encode())


def _describe(loss: LossSettings) -> str:
    terms = {name: getattr(loss, name).model_dump().values() for name in loss.metric_terms}
    return " + ".join(f"{magnitude:g} {name}({setting:g})" for name, (magnitude, setting) in terms.items())


def _plot(path: Path, rewards: list[float], default: float) -> None:
    figure, numbers = Figure(figsize=(7, 4), layout="constrained"), range(1, len(rewards) + 1)
    axes, percentages = figure.subplots(), [100 * reward for reward in rewards]
    axes.plot(numbers, percentages, ".", label="A trial")
    axes.step(numbers, list(accumulate(percentages, max)), where="post", label="Best so far")
    axes.axhline(100 * default, color="black", linestyle="--", label="Default loss")
    axes.set(xlabel="Trial", ylabel="Few-shot accuracy on validation classes, %")
    axes.legend()
    figure.savefig(file := io.BytesIO(), format="png")
    write_atomically(path, file.getvalue())
