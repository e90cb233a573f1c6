"""The names of the files that we keep in a run folder. `docs/formats.md` describes their contents."""

ROLLING = "rolling.csv"
HELD_OUT_Q = "held_out_q.csv"
CURVES = "curves.png"
PLOT = "plot.png"
EVALUATION = "evaluation.json"
SCORE = "score.json"
STATUS = "run.json"
LOCK = ".lock"
CHECKPOINT = "checkpoint/state.npz"
LAST_MODEL = "last_model.zip"  # outside the zoo, which names it after the env
EARLIER = "earlier_"  # and a number: the folder of a run that a later one has taken the place of
STUDY = "sweep.json"  # in a sweep's folder
# These are the zoo's, in its formats.
PERIODIC_EVALUATIONS = "evaluations.npz"
BEST_MODEL = "best_model.zip"
NORMALIZATION = "vecnormalize.pkl"
REPLAY_PICKLE = "replay_buffer.pkl"
