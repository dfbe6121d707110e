"""How often `max_error` holds on fresh photos, and how many names it gives up for that.

usage: python benchmarks/error_cap.py ANSWERS.npz [--tests 400] [--max-error 0.05] [--draws 200]

ANSWERS.npz is from `labels.py --protocols open_set --save-answers`. Each draw takes some of an episode's photos as
test photos, and tries the threshold that follows from them on all the others.
"""

import argparse

import numpy as np

from geoshot.app.serving.quality.error_cap import cap_for, error_curve
from geoshot.app.serving.quality.measuring import Measurement


def draw(scores, right, known, derived_threshold, options, random):
    """Whether the rate was promised, the rate on fresh photos, and the names given as a share of the most possible."""
    order = random.permutation(len(scores))
    tests = order[: options.tests]
    fresh = order[options.tests :]
    measured = Measurement([], [], scores[tests], right[tests], known[tests], np.zeros(len(tests), bool))
    cap = cap_for(measured, options.max_error, derived_threshold)
    named = scores[fresh] >= cap.threshold
    rate = (named & ~right[fresh]).sum() / max(1, named.sum())
    _, named_by_threshold, wrong_by_threshold = error_curve(scores[fresh], ~right[fresh], 0)
    in_hindsight = named_by_threshold[wrong_by_threshold <= options.max_error * named_by_threshold].max()
    return cap.why_not is None, rate, named.sum() / in_hindsight


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("answers")
    parser.add_argument("--tests", type=int, default=400)
    parser.add_argument("--max-error", type=float, default=0.05)
    parser.add_argument("--draws", type=int, default=200, help="for each episode")
    options = parser.parse_args()
    saved = np.load(options.answers)
    random = np.random.default_rng(0)
    episodes = list(zip(saved["scores"].astype(float), saved["right"], saved["known"], strict=True))
    results = [
        draw(*episode, float(saved["threshold"]), options, random) for episode in episodes for _ in range(options.draws)
    ]
    promised, rates, shares = np.array(results).T
    print(f"{len(episodes)} episodes, {len(results)} draws of {options.tests} test photos")
    print(f"Promised in {promised.mean():.1%} of the draws, and held in {(rates <= options.max_error).mean():.1%}")
    print(f"Mean error rate on fresh photos: {rates.mean():.1%}")
    print(f"Named, against the best threshold in hindsight: mean {shares.mean():.1%}, median {np.median(shares):.1%}")


if __name__ == "__main__":
    main()
