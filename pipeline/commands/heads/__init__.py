"""The commands that train, judge and use a head."""
