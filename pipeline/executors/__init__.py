"""Running units in this process or on Dask."""
