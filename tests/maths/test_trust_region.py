import torch

from pong_pg.maths.distributions import Categorical
from pong_pg.maths.trust_region import conjugate_gradient, fisher_product, line_search


def test_conjugate_gradient_equals_a_direct_solve():
    torch.manual_seed(0)
    root, target = torch.randn(6, 6).double(), torch.randn(6).double()
    matrix = root @ root.T + torch.eye(6)
    solution = conjugate_gradient(lambda v: matrix @ v, target, 20)
    assert torch.allclose(solution, torch.linalg.solve(matrix, target), atol=1e-5)
    assert not conjugate_gradient(lambda v: matrix @ v, 0 * target, 20).any()


def test_the_fisher_product_equals_the_explicit_hessian():
    torch.manual_seed(0)
    weights, inputs, v = torch.randn(6, requires_grad=True), torch.randn(9, 2), torch.randn(6)
    old = Categorical(inputs @ weights.detach().view(2, 3))

    def kl(w):
        return old.kl(Categorical(inputs @ w.view(2, 3))).mean()

    expected = torch.autograd.functional.hessian(kl, weights) @ v + 0.1 * v
    assert torch.allclose(fisher_product(kl(weights), [weights], 0.1)(v), expected, atol=1e-5)


def test_the_line_search_takes_the_first_step_that_is_good_enough():
    assert line_search(lambda f: (0.2 * f, f**2), 1.0, max_kl=0.1, attempts=9, shrink=0.5) == 0.25
    assert line_search(lambda f: (0.05 * f, 0), 1.0, max_kl=0.1, attempts=9) == 0
    assert line_search(lambda f: (float("nan"), 0), 1.0, max_kl=0.1, attempts=9) == 0
