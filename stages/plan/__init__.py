"""`plan`: policies in closed loop."""
