"""What can be played: Pong, the other Atari games, and environments that observe vectors."""
