import pytest
import torch

from pong_pg.maths.advantages import grpo, rloo, total

# Three envs. The first one's episode ends after two steps.
REWARDS = torch.tensor([[1.0, 0, 0], [2, 0, 3], [4, 6, 0]])
CONTINUES = torch.tensor([[1.0, 1, 1], [0, 1, 1], [1, 1, 1]])


def test_every_step_gets_its_own_episodes_whole_return():
    assert total(REWARDS, CONTINUES).tolist() == [[3, 6, 3], [3, 6, 3], [4, 6, 3]]


def test_the_group_baselines():
    assert rloo(REWARDS, CONTINUES)[::2].tolist() == [[-1.5, 3, -1.5], [-0.5, 2.5, -2]]
    expected = [-(3**-0.5), 2 * 3**-0.5, -(3**-0.5)]
    assert grpo(REWARDS, CONTINUES)[0].tolist() == pytest.approx(expected, abs=1e-3)
    assert not grpo(torch.ones(2, 3), torch.ones(2, 3)).any()
