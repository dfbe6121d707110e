"""The work of `geoshot search-loss`."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from geoshot.app.cli.offline.paths import check_writable, load_with_notes
from geoshot.app.cli.offline.search_report import plot_rewards, print_findings, write_loss_file
from geoshot.app.cli.offline.training_setup import CACHE_FOLDER, NetworkOptions, starting_network, training_context
from geoshot.app.process.terminal import as_text, progress_display
from geoshot.app.settings import Settings
from geoshot.model.catalogue.contents import ReadOptions
from geoshot.training.checkpoints import fingerprint
from geoshot.training.search.generator import LstmSearch, RandomSearch
from geoshot.training.search.loss_search import TRIALS_PER_ROUND, search
from geoshot.training.search.preparation import first_steps, set_up_trials, split_classes
from geoshot.training.search.rewards import Reward
from geoshot.training.search.runner import trial_runner
from geoshot.training.stage1.context import TrainOptions

_STRATEGIES = {"lstm": LstmSearch, "random": RandomSearch}


@dataclass(frozen=True)
class SearchOptions:
    trials: int
    steps: int | None = None
    alone: bool = False
    strategy: str = "lstm"
    parallel: int | None = None
    validation: Path | None = None
    reward: Reward = "means"


def run_search(
    settings: Settings,
    folder: Path,
    reading: ReadOptions,
    out: Path,
    network_options: NetworkOptions,
    training: TrainOptions,
    options: SearchOptions,
) -> None:
    check_writable(out)
    plot = out.with_name(f"{out.name}.png")
    with (
        progress_display() as progress,
        training_context(settings, out, network_options.cache_dir, reading.encoding, progress) as context,
    ):
        load = partial(load_with_notes, reading=reading, progress=progress, with_test=False)
        shots = load(folder).train
        others = load(options.validation).train if options.validation else None
        train, val = split_classes(shots, others, training.seed)
        network = starting_network(settings, network_options, train, training.seed, context)
        setup = set_up_trials(network, train, val, training, options.reward, context)
        steps = options.steps or first_steps(setup)

        run = fingerprint(train + val, network.trunk_id(), training, setup.rate, options.reward)
        cores = context.processes.cores
        workers = options.parallel or min(TRIALS_PER_ROUND, cores)
        generator = _STRATEGIES[options.strategy](training.seed)
        with trial_runner(setup, workers, max(1, cores // workers), context.state_folder / f"{run}.trials") as runner:
            redraw = partial(plot_rewards, plot)
            findings = search(
                generator, runner, options.trials, steps, setup.full_steps, options.alone, progress, redraw
            )
        # The log of the trials stays, so that a longer search can go on from this one.
        shutil.rmtree(context.state_folder / CACHE_FOLDER, ignore_errors=True)
    write_loss_file(out, findings, options.strategy, setup)
    print_findings(findings, setup)
    print(as_text(f"Wrote {out} and {plot}. Train with: geoshot train FOLDER --out FILE --loss {out}"))
