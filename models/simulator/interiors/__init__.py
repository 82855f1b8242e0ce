"""Random buildings: their layouts, their rooms and what stands in them."""
