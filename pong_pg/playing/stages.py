"""The stages through which a policy passes as it learns a game of rallies."""

# A run keeps its first policy to win each of these shares of the recent points. Those points lag
# behind the policy, by more in some runs than in others, so only whole games can tell its stage.
KEPT_AT = {"won-15": 0.15, "won-30": 0.30, "won-45": 0.45}
# The story of a run shows the kept policies whose scores are nearest to these.
SCORES_TO_SHOW = (-13, 0)
# Each stage ends at this mean score, in games to 21.
_ENDS = {"Missing": -19, "Returning": -7, "Drawing level": 7}


def stage_of(score: float) -> str:
    return next((stage for stage, end in _ENDS.items() if score <= end), "Winning")
