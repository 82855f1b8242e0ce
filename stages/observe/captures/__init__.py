"""From a recording in its own world to snippets in ours."""
