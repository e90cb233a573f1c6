"""The learning step. `learner` is the algorithm; `docs/internals.md` explains the rest."""
