"""What the page shows of a cache, a plan or captures, as plain JSON."""
