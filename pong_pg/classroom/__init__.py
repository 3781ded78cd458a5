"""What a class needs around the core: the course's notebooks, marking, and tournaments.

Nothing here is needed to train or to play, and the core never imports it.
"""
