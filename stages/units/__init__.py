"""Taking shards through a stage into the cache, once each and safely."""
