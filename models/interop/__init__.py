"""Our poses and cameras as the objects of other libraries, and back. Each library is imported on first use."""
