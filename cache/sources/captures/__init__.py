"""The formats of whole recordings, which stand behind --captures."""
