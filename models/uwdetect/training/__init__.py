"""Training. `fit` starts or resumes a run, and `loop` takes it to its end."""
