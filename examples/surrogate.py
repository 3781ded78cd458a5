"""python train.py --surrogate examples/surrogate.py:leaky_clip"""

import torch


def leaky_clip(ratio, advantage, epsilon, leak=0.1):
    """PPO's clip, but a clipped sample keeps a share of its gradient."""
    clipped = torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
    return (1 - leak) * clipped + leak * ratio * advantage
