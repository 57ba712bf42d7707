"""Training and scoring on more rows than one process can hold, with any engine.

The ordinary estimator runs on a bounded sample, whose `TrainingData` refers to shards of all the
rows. `loading` builds them from a `Source`, which `files` or `fastmll.distributed` provides.
"""
