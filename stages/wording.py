"""Phrases that several steps' messages share."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: list[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def left_out_note(mesh: str, what: str) -> str:
    return f"Left out of {mesh}: {what}. --keep-stray keeps it."
