"""The loss generator of Yue et al.: an LSTM that emits a loss as ten choices, and learns by PPO."""

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from geoshot.training.losses.objective import METRIC_TERMS, LossSettings

# For each term in turn: a magnitude from 0 to 1, then a margin from 0 to 5 or an angle from 10 to 60 degrees.
SPACE = (11, 51) * len(METRIC_TERMS)
_HIDDEN, _BUMPS = 100, 6
_RATE, _EPOCHS, _CLIP, _ENTROPY = 4e-3, 10, 0.2, 0.02

type Choices = tuple[int, ...]


def loss_of(choices: Choices, alone: bool) -> LossSettings | None:
    """None for the one loss that has no term."""
    if alone and not any(choices[::2]):
        return None
    terms = {
        name: {"magnitude": magnitude / 10} | ({"angle": 10 + step} if name == "angular" else {"margin": step / 10})
        for name, magnitude, step in zip(METRIC_TERMS, choices[::2], choices[1::2], strict=True)
    }
    return LossSettings.model_validate(terms | ({"cosine": 0, "wcfc": 0} if alone else {}))


def single_losses() -> list[Choices]:
    """Each term by itself, at a margin of 1 or an angle of 40 degrees. Chance would almost never propose one."""
    return [
        tuple(choice for name in METRIC_TERMS for choice in (10 * (name == only), 30 if name == "angular" else 10))
        for only in METRIC_TERMS
    ]


class RandomSearch:
    def __init__(self, seed: int) -> None:
        self._random = torch.Generator().manual_seed(seed)

    def propose(self, count: int) -> list[Choices]:
        columns = [torch.randint(size, (count,), generator=self._random).tolist() for size in SPACE]
        return list(zip(*columns, strict=True))

    def learn(self, proposals: list[Choices], rewards: list[float]) -> None:
        pass


class LstmSearch(RandomSearch):
    """It starts as random search. The same seed and the same rewards give the same proposals."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        torch.manual_seed(seed)
        self._policy = _Policy()
        self._optimiser = torch.optim.Adam(self._policy.parameters(), _RATE)

    @torch.no_grad()
    def propose(self, count: int) -> list[Choices]:
        choices = torch.zeros(count, len(SPACE), dtype=torch.long)
        for place in range(len(SPACE)):
            choices[:, place] = torch.multinomial(self._policy(choices)[place].probs, 1, generator=self._random)[:, 0]
        return [tuple(row) for row in choices.tolist()]

    def learn(self, proposals: list[Choices], rewards: list[float]) -> None:
        choices, scores = torch.tensor(proposals), torch.tensor(rewards)
        # By rank, or one loss that wrecks the network would drown the differences between the others.
        ranks = (scores[:, None] - scores).sign().sum(1, keepdim=True)
        advantages = ranks / (ranks.std(correction=0) + 1e-6)
        before = self._log_chances(choices)[0].detach()
        for _ in range(_EPOCHS):
            now, entropy = self._log_chances(choices)
            ratios = (now - before).exp()
            gain = torch.minimum(ratios * advantages, ratios.clamp(1 - _CLIP, 1 + _CLIP) * advantages).mean()
            self._optimiser.zero_grad()
            (-gain - _ENTROPY * entropy).backward()
            self._optimiser.step()

    def _log_chances(self, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Of each choice [N, 10], and the policy's mean entropy."""
        steps = self._policy(choices)
        chances = torch.stack([step.log_prob(column) for step, column in zip(steps, choices.T, strict=True)], 1)
        return chances, torch.stack([step.entropy() for step in steps]).mean()


class _Policy(nn.Module):
    """Each choice is read and written through a few smooth bumps, so that a trial also teaches its neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_BUMPS + len(SPACE), _HIDDEN, batch_first=True)
        self.heads = nn.Parameter(torch.zeros(len(SPACE), _HIDDEN, _BUMPS))
        self.biases = nn.Parameter(torch.zeros(len(SPACE), _BUMPS))
        gaps = (torch.linspace(0, _BUMPS - 1, size)[:, None] - torch.arange(_BUMPS) for size in SPACE)
        self.bumps = [(-gap.square()).softmax(1) for gap in gaps]

    def forward(self, choices: Tensor) -> list[Categorical]:
        """Each place's distribution, given the choices [N, 10] before it."""
        made = torch.stack([bumps[column] for bumps, column in zip(self.bumps, choices.T, strict=True)], 1)
        previous = nn.functional.pad(made[:, :-1], (0, 0, 1, 0))
        states, _ = self.lstm(torch.cat([previous, torch.eye(len(SPACE)).expand(len(choices), -1, -1)], 2))
        heights = torch.einsum("nph,phb->pnb", states, self.heads) + self.biases[:, None]
        return [
            Categorical(logits=height @ bumps.T, validate_args=False)
            for height, bumps in zip(heights, self.bumps, strict=True)
        ]
