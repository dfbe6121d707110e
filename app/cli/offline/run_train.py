"""The work of `geoshot train`."""

import shutil
from pathlib import Path

from geoshot.app.cli.offline.paths import check_writable, load_with_notes
from geoshot.app.cli.offline.training_setup import NetworkOptions, starting_network, training_context
from geoshot.app.process.terminal import as_text, progress_display
from geoshot.app.settings import Settings
from geoshot.model.catalogue.contents import ReadOptions
from geoshot.training.data.datasets import load_dataset
from geoshot.training.process_group import joined_process_group
from geoshot.training.progress import no_progress
from geoshot.training.stage1.context import TrainingContext, TrainOptions
from geoshot.training.stage1.new_base import TrainResult, train_base


def run_train(
    settings: Settings,
    folder: Path,
    reading: ReadOptions,
    out: Path,
    network_options: NetworkOptions,
    options: TrainOptions,
) -> None:
    """Under `torchrun` every process runs this, and only the leader prints and writes."""
    with joined_process_group(settings.device) as processes, progress_display() as display:
        progress = display if processes.is_leader else no_progress
        if processes.is_leader:
            check_writable(out)
        load = load_with_notes if processes.is_leader else load_dataset
        data = load(folder, reading, progress, with_test=False)
        cache = network_options.cache_dir
        with training_context(settings, out, cache, reading.encoding, progress, processes) as context:
            network = starting_network(settings, network_options, data.train, options.seed, context)
            result = train_base(network, data, out, options, context)
    if result:
        shutil.rmtree(context.state_folder, ignore_errors=True)
        _print_result(result, context)


def _print_result(result: TrainResult, context: TrainingContext) -> None:
    header = result.base.header
    processes = "1 process" if context.processes.size == 1 else f"{context.processes.size} processes"
    print(f"Trained {len(header.labels)} classes on {result.images:,} images ({context.device.type}, {processes})")
    remark = "" if header.learning_rate else " (class means, with no fine-tuning)"
    print(f"Learning rate: {header.learning_rate:g}{remark}")
    if result.accuracy is None:
        print("Validation accuracy: not measured, as no class has the three images needed to hold one out")
    else:
        frozen = result.class_means_accuracy
        beside = "" if frozen is None else f" (frozen class means: {frozen:.1%})"
        print(f"Validation accuracy: {result.accuracy:.1%} of {result.validation_images:,} held-out images{beside}")
    if result.mirror_classes:
        print(as_text(f"Mirror images of another class: {', '.join(result.mirror_classes)}"))
    out = result.base.path
    print(as_text(f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB). Serve it with: geoshot serve --base {out}"))
