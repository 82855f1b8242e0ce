"""One folder for each step: read a unit, call a model, hand back the result."""
