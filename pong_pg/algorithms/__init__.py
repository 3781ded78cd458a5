"""The five algorithms, one to a file, and what they share. `choose.ALGORITHMS` lists them."""
