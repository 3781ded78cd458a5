"""Gives a policy the compiled twin of its network, where it has one and numba loads."""

from collections.abc import Callable
from functools import singledispatch

from torch import Tensor

from pong_pg.fast.envs import numba_obstacle
from pong_pg.maths.orthogonal import orthogonalise_all
from pong_pg.networks.correlation import CorrelationNetwork, WideCorrelationNetwork
from pong_pg.networks.course import CourseNetwork
from pong_pg.networks.network import Network
from pong_pg.networks.policy import Policy


def accelerate(policy: Policy, threads: int = 1) -> None:
    has_twin = type(policy.trunk) in attach_twin.registry  # a subclass may compute something else
    if has_twin and not policy.twin and policy.device.type == "cpu" and not numba_obstacle():
        attach_twin(policy.trunk, policy, threads)


@singledispatch
def attach_twin(trunk: Network, policy: Policy, threads: int) -> None:
    """A network that has a twin registers a function here."""


def _attach_correlation(trunk: CorrelationNetwork, policy: Policy, threads: int) -> None:
    from pong_pg.fast.correlation.network import CompiledNetwork
    from pong_pg.fast.threads import ThreadPool

    pool, shared = ThreadPool(threads), [policy.value_head] if policy.critic == "shared" else []
    policy.twin = CompiledNetwork(trunk, [policy.action_head, *shared], pool)
    if isinstance(policy.critic_trunk, CorrelationNetwork):
        policy.critic_twin = CompiledNetwork(policy.critic_trunk, [policy.value_head], pool)


@attach_twin.register
def _attach_course(trunk: CourseNetwork, policy: Policy, threads: int) -> None:
    from pong_pg.fast.course import SparseConvolutions

    trunk.sparse_convolutions = SparseConvolutions.apply
    if isinstance(policy.critic_trunk, CourseNetwork):
        policy.critic_trunk.sparse_convolutions = SparseConvolutions.apply


attach_twin.register(CorrelationNetwork, _attach_correlation)
attach_twin.register(WideCorrelationNetwork, _attach_correlation)


def orthogonaliser_for(policy: Policy) -> Callable[[list[Tensor]], None]:
    """For Muon. The compiled one shares the threads of the policy's twin."""
    if policy.twin is None:
        return orthogonalise_all
    from pong_pg.fast.orthogonal import Orthogonaliser

    return Orthogonaliser(policy.twin.pool)
