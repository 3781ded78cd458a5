"""Small helpers that know nothing of Pong or of learning."""
