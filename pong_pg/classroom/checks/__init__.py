"""`--check`: judges a surrogate or a credit function by its gradients, without training.

- `handins` sorts the files of a class by student, and opens zips.
- `submissions` finds the functions to check in those files.
- `gradients` calls a function on made-up rollouts.
- `rules` says what those gradients must be like.
- `examine` applies the rules to one function, and decides whether a failure is its author's fault.
- `marking` examines many functions at once, and prints the marks.
"""
