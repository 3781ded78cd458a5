"""Many versions of one policy, each playing its own game, computed in one batch."""

from torch import Tensor
from torch.func import functional_call, vmap

from pong_pg.policies.actor import Forward
from pong_pg.policies.network import as_floats
from pong_pg.policies.policy import Policy


def population(policy: Policy, flat_weights: Tensor) -> Forward:
    """Row i of the inputs goes through the policy with row i of `flat_weights` as its weights."""
    names = {parameter: name for name, parameter in policy.named_parameters()}
    parameters = policy.actor_parameters()
    parts = flat_weights.split([parameter.numel() for parameter in parameters], dim=1)
    weights = {
        names[parameter]: part.reshape(-1, *parameter.shape).contiguous()
        for parameter, part in zip(parameters, parts, strict=True)
    }

    def member(own_weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        outputs, _ = functional_call(policy, own_weights, inputs[None], tie_weights=False)
        return outputs[0]

    everyone = vmap(member)
    return lambda inputs: (everyone(weights, inputs), None)


def context_of(first_inputs: Tensor) -> Tensor:
    """(B, c) in [-1, 1] / c: a step in the slope then moves a weight no more than its mean's."""
    flat = as_floats(first_inputs).flatten(1).float()
    return flat.tanh() / flat.shape[1]
