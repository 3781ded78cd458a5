"""Studies: several variants, each trained on several seeds, and a verdict on how they differ.

`request` reads what a person asked for, and `plan` turns that into a `study`. `run` sees it
through: it tunes the variants (`tuning`), trains them (`execute`), reads the `results`, and tests
the differences (`comparisons`, `statistics`). `analysis` puts these into tables and words, and
`report` writes them out with `plots` and `illustrations`.
"""
