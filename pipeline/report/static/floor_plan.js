// A storey from above, with dots, lines and arrows on it. Positions are in metres.

async function unpackFloor(floor) {
  if (!floor) return null;
  const { heights, walls } = await unpackAll({ heights: floor.heights, walls: floor.walls });
  const known = heights.flat().filter((height) => height !== null), low = least(known), high = most(known);
  return { box: floor.box, walls, image: raster(heights, "floor", (height) => (height - low) / Math.max(high - low, 1)) };
}

function boxOf(points) {
  return [least, most].map((end) => [0, 1].map((axis) => end(column(points, axis))));
}

class FloorPlan {
  /** What is drawn: a `floor`; `dots` as {points, color, metres}; `lines` as {points, color, width}; `arrows` as
   * {at, bearing, color, title}, the last on top; and `rings` as {at, color, radius}. */
  scene = { floor: null, dots: [], lines: [], arrows: [], rings: [] };

  constructor(element) {
    this.element = element;
    element.classList.add("floor-plan");
    this.canvas = add(element, "canvas");
    this.marks = addShape(element, "svg");
    const tools = add(element, "div", "", "tools");
    for (const [text, label, action] of [
      ["+", "Zoom in", () => this.zoom(1.5)], ["−", "Zoom out", () => this.zoom(1 / 1.5)], ["⤢", "Whole storey, or back", () => this.toggle()],
    ]) Object.assign(add(tools, "button", text), { ariaLabel: label, title: label, onclick: action });
    wheelOnlyIfMeant(element);
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { left, top } = element.getBoundingClientRect();
      this.zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, [event.clientX - left, event.clientY - top]);
    }, { passive: false });
    element.ondblclick = ({ target }) => target.closest("button") || this.toggle();
    element.onpointerdown = (event) => event.button || event.target.closest("button") || this.drag(event);
    new ResizeObserver(() => this.view && (this.fitted ? this.fit(this.fitted) : this.draw())).observe(element);
  }

  /** Each box is the lowest and the highest corner. It starts with the `near` one. */
  frame(near, whole) {
    this.boxes = { near, whole };
    this.fit(near);
  }

  fit(box) {
    const [low, high] = (this.fitted = box), { clientWidth, clientHeight } = this.element;
    const pixels = 0.94 * Math.min(clientWidth / (high[0] - low[0] || 1), clientHeight / (high[1] - low[1] || 1));
    this.view = { middle: low.map((x, axis) => (x + high[axis]) / 2), pixels };
    this.draw();
  }

  toggle() {
    this.fit(this.fitted === this.boxes.whole ? this.boxes.near : this.boxes.whole);
  }

  zoom(factor, about = [this.element.clientWidth / 2, this.element.clientHeight / 2]) {
    const { middle, pixels } = this.view, after = Math.min(Math.max(pixels * factor, 1), 3000);
    const offset = [about[0] - this.element.clientWidth / 2, this.element.clientHeight / 2 - about[1]];
    this.move({ middle: middle.map((x, axis) => x + offset[axis] * (1 / pixels - 1 / after)), pixels: after });
  }

  drag(start) {
    const { middle, pixels } = this.view, ended = new AbortController(), until = { signal: ended.signal };
    window.addEventListener("pointermove", ({ clientX, clientY }) => {
      const right = clientX - start.clientX, down = clientY - start.clientY;
      if (!this.fitted || Math.hypot(right, down) > 4) this.move({ middle: [middle[0] - right / pixels, middle[1] + down / pixels], pixels });
    }, until);
    for (const end of ["pointerup", "pointercancel"]) window.addEventListener(end, () => ended.abort(), until);
  }

  move(view) {
    Object.assign(this, { view, fitted: null }).draw();
  }

  /** From metres to the element's pixels. */
  get onScreen() {
    const { middle, pixels } = this.view, right = this.element.clientWidth / 2, down = this.element.clientHeight / 2;
    return ([x, y]) => [right + (x - middle[0]) * pixels, down - (y - middle[1]) * pixels];
  }

  draw() {
    this.drawGround();
    this.drawMarks();
  }

  drawGround() {
    const { floor, dots, lines } = this.scene, { clientWidth, clientHeight } = this.element, { onScreen } = this;
    Object.assign(this.canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    function stroke(paths, color, width) {
      Object.assign(pen, { strokeStyle: color, lineWidth: width, lineCap: "round", lineJoin: "round" }).beginPath();
      for (const path of paths) path.forEach((point, n) => pen[n ? "lineTo" : "moveTo"](...onScreen(point)));
      pen.stroke();
    }
    if (floor) {
      const [low, high] = floor.box.map(onScreen);
      pen.save();
      pen.transform(high[0] - low[0], 0, 0, high[1] - low[1], ...low);
      pen.drawImage(floor.image, 0, 0, 1, 1);
      pen.restore();
    }
    for (const { points, color, metres = 0 } of dots) {
      const size = Math.max(metres * this.view.pixels, 1.8);
      points.forEach((point, n) => {
        const [x, y] = onScreen(point);
        pen.fillStyle = typeof color === "string" ? color : color[n];
        pen.fillRect(x - size / 2, y - size / 2, size, size);
      });
    }
    stroke(floor?.walls ?? [], INK, 1.5);
    for (const { points, color, width } of lines) stroke([points], color, width);
  }

  drawMarks() {
    const { arrows, rings } = this.scene, { onScreen, marks } = this;
    marks.replaceChildren();
    const group = addShape(marks, "g", { class: "arrows" });
    for (const { at, bearing, color, title = "", number } of arrows) {
      const transform = `translate(${onScreen(at)}) rotate(${bearing})`;
      const arrow = addShape(group, "path", { d: "M0-9L5.5 7L0 4L-5.5 7Z", transform, fill: color, "data-number": number ?? "" });
      addShape(arrow, "title").textContent = title;
    }
    for (const { at, color, radius } of rings) {
      const [cx, cy] = onScreen(at);
      addShape(marks, "circle", { cx, cy, r: radius, stroke: color });
    }
    const metres = [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20].find((length) => length * this.view.pixels > 40) ?? 50;
    const y = this.element.clientHeight - 10;
    addShape(marks, "path", { d: `M10 ${y - 4}v4h${metres * this.view.pixels}v-4`, class: "ruler" });
    addShape(marks, "text", { x: 14, y: y - 5 }).textContent = `${metres} m`;
  }
}
