"""Comparisons: variants by seeds, where they run, their statistics, and checks of surrogates."""
