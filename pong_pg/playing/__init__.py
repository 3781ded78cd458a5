"""A saved policy at play: the agent, scores of whole games, matches and videos."""
