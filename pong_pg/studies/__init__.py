"""Studies: several variants, each trained on several seeds, and a verdict on how they differ.

`request` reads what a person asked for, and `plan` turns that into a `study`. `run` sees it
through: it gives a `forecast`, tunes the variants (`tuning`), trains them (`execute`), reads the
`results`, and tests the differences in their `scores` (`comparisons`, `statistics`). `analysis`
puts these into tables and words, and `report` writes them out with `plots` and `surrogate_plots`.
Those last draw what `illustrations` and `gradients` find by running the variants' code.
"""
