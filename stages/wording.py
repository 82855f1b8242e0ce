"""Phrases that several steps' messages share."""

WITHOUT_TARGET = "it does not see the target object"
"""Caches hold this among their reasons, so it must not change."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def extent(scenes: int, buildings: int, kind: str = "") -> str:
    """`kind` is an adjective for the buildings, with its space."""
    if scenes == buildings:
        return counted(scenes, f"{kind}scene")
    return f"{counted(scenes, 'scene')} in {counted(buildings, f'{kind}building')}"


def resampled(scenes: int, buildings: int) -> str:
    """What intervals are over, if there are at least two scenes."""
    return "scenes" if scenes == buildings else "buildings" if buildings > 1 else "the scenes of one building"


def intervals_note(scenes: int, buildings: int) -> str:
    if scenes == 1:
        return "One scene gives no intervals."
    return f"In brackets: 95% intervals over {resampled(scenes, buildings)}."


def listing(names: list[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def left_out_note(mesh: str, what: str) -> str:
    return f"Left out of {mesh}: {what}. --keep-stray keeps it."


def apart_from_skips(problems: list[str], has_results: bool) -> tuple[list[str], list[str]]:
    """The real problems, and a note that counts the snippets without the target. If none has it, that is a problem."""
    others = [problem for problem in problems if WITHOUT_TARGET not in problem]
    if not has_results or len(others) == len(problems):
        return problems, []
    return others, [f"Skipped {counted(len(problems) - len(others), 'snippet')} without the target object."]
