"""The formats that snippets and cameras come in."""
