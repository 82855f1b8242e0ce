"""One file for each array that the schema says is made by its "own module"."""
