"""What `geoshot search-loss` leaves: the loss file, its plot, and a summary on the terminal."""

import io
import json
from itertools import accumulate
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from geoshot.model.files import write_atomically
from geoshot.training.losses.objective import LossSettings
from geoshot.training.search.loss_search import Findings, Heat
from geoshot.training.search.trials import TrialSetup


def write_loss_file(out: Path, findings: Findings, strategy: str, setup: TrialSetup) -> None:
    first_heat = findings.heats[0]
    report = {
        "strategy": strategy,
        "reward": setup.scored_by,
        "steps": first_heat.steps,
        "full_steps": setup.full_steps,
        "learning_rate": setup.rate,
        "beats_default": findings.beats_default,
        "best": findings.best.model_dump(exclude={"search"}),
        "best_with_fresh_seeds": findings.best_again,
        "default_with_fresh_seeds": findings.default_again,
        "default_in_full": findings.default_in_full,
        "default": findings.default_in_first_heat,
        "rewards": first_heat.rewards,
        "later_heats": [_described(heat, setup) for heat in findings.heats[1:]],
    }
    chosen = findings.best if findings.beats_default else LossSettings()
    write_atomically(out, json.dumps(chosen.model_dump() | {"search": report}, indent=1).encode())


def plot_rewards(path: Path, rewards: list[float], default_reward: float) -> None:
    numbers = range(1, len(rewards) + 1)
    percentages = [100 * reward for reward in rewards]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(numbers, percentages, ".", label="A trial")
    axes.step(numbers, list(accumulate(percentages, max)), where="post", label="Best so far")
    axes.axhline(100 * default_reward, color="black", linestyle="--", label="Default loss")
    axes.set(xlabel="Trial", ylabel="Few-shot accuracy on validation classes, %")
    axes.legend()
    file = io.BytesIO()
    figure.savefig(file, format="png")
    write_atomically(path, file.getvalue())


def print_findings(findings: Findings, setup: TrialSetup) -> None:
    classes = len(setup.asked.labels.unique())
    tried = len(findings.heats[0].rewards)
    default = mean(findings.default_again or [findings.default_in_full])
    best = mean(findings.best_again or [max(findings.heats[-1].rewards)])
    print(f"Few-shot accuracy on {classes} validation classes, after full training:")
    print(f"  default loss          {default:.1%}")
    print(f"  best of {tried:<5} trials  {best:.1%}  {_formula(findings.best)}")
    if not findings.beats_default:
        print("Nothing beat the default loss by more than chance, so the file holds the default loss.")


def _described(heat: Heat, setup: TrialSetup) -> dict[str, object]:
    losses = [_formula(loss) for loss in heat.losses]
    return {"steps": heat.steps or setup.full_steps, "losses": losses, "rewards": heat.rewards}


def _formula(loss: LossSettings) -> str:
    """Such as "0.5 hmtl(1) + 0.1 angular(40)"."""
    terms = []
    for name in loss.metric_terms:
        magnitude, margin_or_angle = getattr(loss, name).model_dump().values()
        terms.append(f"{magnitude:g} {name}({margin_or_angle:g})")
    return " + ".join(terms)
