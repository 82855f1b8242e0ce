"""From a shard to all that is known without the mesh."""
