"""The declared ranges leave out the versions that are known to fail, and the pins lie inside them."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
RANGES = {requirement.name: requirement.specifier for requirement in map(Requirement, DECLARED)}
PINS = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#"]


@pytest.mark.parametrize(("name", "version"), [("dask", "2026.7.1"), ("numcodecs", "0.15.1"), ("scipy", "1.14.1")])
def test_versions_that_fail_are_outside_the_ranges(name, version):
    assert version not in RANGES[name]


def test_the_pins_lie_inside_the_ranges():
    pinned = {pin.name: next(iter(pin.specifier)).version for pin in PINS}
    assert [name for name, allowed in RANGES.items() if pinned[name] not in allowed] == []


def test_python_3_15_is_not_held_to_pins_without_wheels():
    held = {pin.name for pin in PINS if not pin.marker or pin.marker.evaluate({"python_version": "3.15"})}
    assert held.isdisjoint({"contourpy", "numcodecs", "numpy", "scipy", "torch"})
