"""The Udacity course: its modules, its students' surrogates, and its saved policies."""
