"""Simulated flats, walks through them, and what Aria glasses would record on the way."""
