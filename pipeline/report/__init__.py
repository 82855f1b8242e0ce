"""One offline HTML page about a cache and a run, and a picture of one snippet."""
