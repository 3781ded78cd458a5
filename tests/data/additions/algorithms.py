from dataclasses import dataclass
from typing import ClassVar

from pong_pg.algorithms.base import Algorithm
from pong_pg.settings.parts import when
from pong_pg.settings.values import setting


class A2C(Algorithm, name="a2c"):
    @dataclass(frozen=True)
    class Options(Algorithm.Options):
        halves: int = setting(1, "how many halves of the squared error count")
        plain: float = -0.5

    defaults: ClassVar = {when(): {"lr": 0.05}}

    def update(self, rollout, progress):
        batch = self.credit.batch(rollout, self.policy.distribution)
        logits, values = self.policy(batch.inputs)
        loss = self.options.halves / 2 * (values - batch.returns).square().mean()
        loss = loss - self.surrogate(self.policy.distribution(logits), batch)
        self.optimiser.step(loss, self.optimisation.lr)
        return {"halves": self.options.halves, "loss": loss}
