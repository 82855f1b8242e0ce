"""A person at the page, who goes by what is on the screen and uses a real mouse."""

import io
import re

import numpy as np
from PIL import Image, ImageColor

ARROWS = "#plan .arrows path"
NUMBER_OF_ARROW = "arrow => Number(arrow.dataset.number)"


class Reader:
    def __init__(self, tab):
        self.tab = tab

    def wait(self):
        self.tab.wait_for_selector("body[data-ready=true]")
        return self

    def press(self, selector):
        self.tab.click(selector)
        return self.wait()

    def click(self, x, y, times=1):
        self.tab.mouse.click(x, y, click_count=times)
        return self.wait()

    def bring_up(self, selector, block="center"):
        """Returns its corners (2, 2) on the screen."""
        self.tab.locator(selector).evaluate("(element, block) => element.scrollIntoView({block})", block)
        return self.corners(selector)

    def corners(self, selector):
        box = self.tab.locator(selector).bounding_box()
        return np.cumsum([[box["x"], box["y"]], [box["width"], box["height"]]], axis=0)

    def is_on_screen(self, selector):
        low, high = self.corners(selector)
        return (low >= 0).all() and (high <= list(self.tab.viewport_size.values())).all()

    def arrows(self):
        """(N, 2): the middle of each candidate's arrow on the screen."""
        found = self.tab.locator(ARROWS).evaluate_all(
            f"""arrows => arrows.map((arrow) => {{
                const box = arrow.getBoundingClientRect();
                return [({NUMBER_OF_ARROW})(arrow), box.x + box.width / 2, box.y + box.height / 2];
            }})"""
        )
        return np.array(sorted(found))[:, 1:]

    def numbered(self, title):
        """The candidate under a heading, if that is shown."""
        texts = self.tab.locator("figcaption:visible", has_text=title).all_inner_texts()
        return int(re.search(r"#(\d+)", texts[0])[1]) if texts else None

    @property
    def chosen_in_list(self):
        return self.tab.locator("#snippet option:checked").text_content()

    def pixels(self, selector):
        """(H, W, 3)."""
        return np.asarray(Image.open(io.BytesIO(self.tab.locator(selector).screenshot())).convert("RGB")).astype(int)

    def spots(self, selector, colour):
        """(M, 2): where on the screen the element has a colour."""
        rows, columns = np.nonzero(np.abs(self.pixels(selector) - ImageColor.getrgb(colour)).max(axis=2) < 12)
        return self.corners(selector)[0] + np.column_stack([columns, rows])
