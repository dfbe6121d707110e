"""The loss generator of Yue et al.: an LSTM that emits a loss as ten choices, and learns by PPO."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Categorical

from geoshot.training.losses.objective import METRIC_TERMS, LossSettings

# How many options each choice has. For each term in turn, there is a magnitude from 0 to 1 in tenths, and then a
# margin from 0 to 5 in tenths or an angle from 10 to 60 degrees.
SPACE = (11, 51) * len(METRIC_TERMS)
_LEAST_ANGLE = 10

_HIDDEN_UNITS = 100
_BUMPS = 6
_LEARNING_RATE = 4e-3
_PPO_EPOCHS = 10
_PPO_CLIP = 0.2
_ENTROPY_BONUS = 0.02

# The number of the option taken, for each choice.
type Choices = tuple[int, ...]


def has_a_term(choices: Choices) -> bool:
    return any(choices[::2])


def loss_of(choices: Choices, alone: bool) -> LossSettings:
    """The chosen terms: `alone`, or added to the default loss."""
    settings: dict[str, Any] = {"cosine": 0, "wcfc": 0} if alone else {}
    for name, (magnitude, option) in zip(METRIC_TERMS, itertools.batched(choices, 2), strict=True):
        shape = {"angle": _LEAST_ANGLE + option} if name == "angular" else {"margin": option / 10}
        settings[name] = {"magnitude": magnitude / 10} | shape
    return LossSettings.model_validate(settings)


def single_losses() -> list[Choices]:
    """Each term by itself, at a margin of 1 or an angle of 40 degrees. Chance would almost never propose one."""
    losses = []
    for only in METRIC_TERMS:
        choices = []
        for name in METRIC_TERMS:
            choices.append(10 if name == only else 0)
            choices.append(40 - _LEAST_ANGLE if name == "angular" else 10)
        losses.append(tuple(choices))
    return losses


class RandomSearch:
    def __init__(self, seed: int) -> None:
        self._random = torch.Generator().manual_seed(seed)

    def propose(self, count: int) -> list[Choices]:
        columns = [torch.randint(options, (count,), generator=self._random).tolist() for options in SPACE]
        return list(zip(*columns, strict=True))

    def learn(self, proposals: list[Choices], rewards: list[float]) -> None:
        pass


class LstmSearch(RandomSearch):
    """It starts as random search. The same seed and the same rewards give the same proposals."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        torch.manual_seed(seed)
        self._policy = _Policy()
        self._optimiser = torch.optim.Adam(self._policy.parameters(), _LEARNING_RATE)

    @torch.no_grad()
    def propose(self, count: int) -> list[Choices]:
        choices = torch.zeros(count, len(SPACE), dtype=torch.long)
        for place in range(len(SPACE)):
            probabilities = self._policy(choices)[place].probs
            choices[:, place] = torch.multinomial(probabilities, 1, generator=self._random)[:, 0]
        return [tuple(row) for row in choices.tolist()]

    def learn(self, proposals: list[Choices], rewards: list[float]) -> None:
        """PPO's clipped objective, with a bonus for entropy."""
        choices = torch.tensor(proposals)
        scores = torch.tensor(rewards)
        # By rank, or one loss that wrecks the network would drown the differences between the others.
        ranks = (scores[:, None] - scores).sign().sum(1, keepdim=True)
        advantages = ranks / (ranks.std(correction=0) + 1e-6)
        with torch.no_grad():
            when_proposed, _ = self._log_probabilities(choices)
        for _epoch in range(_PPO_EPOCHS):
            now, entropy = self._log_probabilities(choices)
            ratios = (now - when_proposed).exp()
            clipped = ratios.clamp(1 - _PPO_CLIP, 1 + _PPO_CLIP)
            gain = torch.minimum(ratios * advantages, clipped * advantages).mean()
            self._optimiser.zero_grad()
            (-gain - _ENTROPY_BONUS * entropy).backward()
            self._optimiser.step()

    def _log_probabilities(self, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Of each choice [N, 10], and the policy's mean entropy."""
        distributions = self._policy(choices)
        taken = [distribution.log_prob(column) for distribution, column in zip(distributions, choices.T, strict=True)]
        entropies = [distribution.entropy() for distribution in distributions]
        return torch.stack(taken, 1), torch.stack(entropies).mean()


class _Policy(nn.Module):
    """Options are read and scored as mixtures of a few smooth bumps, so a trial also teaches about nearby options."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_BUMPS + len(SPACE), _HIDDEN_UNITS, batch_first=True)
        self.heads = nn.Parameter(torch.zeros(len(SPACE), _HIDDEN_UNITS, _BUMPS))
        self.biases = nn.Parameter(torch.zeros(len(SPACE), _BUMPS))
        self.bumps = [_bump_shares(options) for options in SPACE]

    def forward(self, choices: Tensor) -> list[Categorical]:
        """Each choice's distribution, given the choices [N, 10] before it."""
        as_bumps = torch.stack([bumps[column] for bumps, column in zip(self.bumps, choices.T, strict=True)], 1)
        previous = F.pad(as_bumps[:, :-1], (0, 0, 1, 0))
        places = torch.eye(len(SPACE)).expand(len(choices), -1, -1)
        states, _ = self.lstm(torch.cat([previous, places], 2))
        # n: proposal, p: place among the choices, h: hidden unit, b: bump.
        heights = torch.einsum("nph,phb->pnb", states, self.heads) + self.biases[:, None]
        return [
            Categorical(logits=own_heights @ bumps.T, validate_args=False)
            for own_heights, bumps in zip(heights, self.bumps, strict=True)
        ]


def _bump_shares(options: int) -> Tensor:
    """[options, bumps]: how much each option belongs to each of the bumps, which are spread evenly over them."""
    distances = torch.linspace(0, _BUMPS - 1, options)[:, None] - torch.arange(_BUMPS)
    return (-distances.square()).softmax(1)
