"""Pure tensor functions: objectives, advantages, distributions and the trust region."""
