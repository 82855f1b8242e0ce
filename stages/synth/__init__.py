"""`synth`: simulated walks as shards."""
