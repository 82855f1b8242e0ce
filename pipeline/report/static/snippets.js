// Browsing snippets or captures, and their candidates.

const VOLUME_NAMES = {
  occ_input: "Points", free_input: "Free space", counts: "Frames that cover it",
  occ_pr: "Occupancy", cent_pr: "Object centres",
};
const VALUE_NAMES = { ...TITLES, scores: "predicted score", expected: `expected ${TITLES[report.metric]}` };

class SnippetBrowser {
  constructor() {
    byId("browser").hidden = false;
    this.plan = new FloorPlan(byId("plan"));
    this.space = new Space(byId("space"));
    this.by = place.get("by");
    const first = place.number("snippet", report.snippets.length) ?? 0;
    let picked = place.number("view", report.snippets[first].numbers.length);
    this.choose = chooser(byId("snippet"), column(report.snippets, "name"), async (number) => {
      await this.show(number, picked);
      picked = null;
    });
    this.choose(first);

    const pick = (n) => update(() => this.pickAndShow(n)), spots = () => Space.spots(this.snippet.frusta, this.marks);
    onPick(byId("plan"), () => column(this.snippet.frusta, 0).map(this.plan.onScreen), pick);
    onPick(byId("space"), () => column(spots(), "at").map(this.space.onScreen), (spot) => pick(spots()[spot].n));
    byId("better").onclick = () => this.step(-1);
    byId("worse").onclick = () => this.step(1);
    byId("plan").onkeydown = (event) => {
      const steps = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity }[event.key];
      if (steps === undefined) return;
      event.preventDefault();
      this.step(steps);
    };
    byId("height").oninput = () => this.drawVolumes();
    colourKey(byId("depth-key"), "depth", "depth", STYLE.depth_ticks.map((metres) => `${metres} m`));
  }

  async show(number, picked) {
    const { arrays, volumes, floor, ...plain } = report.snippets[number];
    this.snippet = { ...plain, ...(await unpackAll(arrays)), volumes: await unpackAll(volumes), floor: await unpackFloor(floor) };
    this.picked = picked;
    place.set({ snippet: number, view: picked });
    byId("facts").textContent = plain.facts;
    const { points, stands, trajectory, close_up } = this.snippet;
    Object.assign(this.plan.scene, {
      floor: this.snippet.floor, arrows: [], rings: [], lines: [{ points: trajectory, color: INK, width: 3 }],
      dots: [0, 1].map((kind) => ({ points: points.filter((_, n) => stands[n] === kind), color: kind ? STYLE.points : STYLE.pale_points })),
    });
    this.plan.frame(close_up, boxOf([...(floor?.box ?? points), ...close_up]));
    this.drawVolumes();
    await this.drawCandidates();
  }

  /** The names of the values that colour the candidates, and of the labels that say which one is best. */
  get shownBy() {
    const { values } = this.snippet, own = report.metric in values ? report.metric : null;
    const by = Object.hasOwn(values, this.by) ? this.by : own ?? "scores";
    return { by, label: by in TITLES ? by : own };
  }

  /** The candidates that get a ring and a depth map, the selected one first. */
  get marks() {
    const { values } = this.snippet, { label } = this.shownBy, order = bestFirst(values[label ?? "scores"]);
    const unpicked = label ? { title: "Median view", n: order[order.length >> 1] } : { title: "Selected view", n: order[0] };
    const marks = [{ id: "picked", color: INK, radius: 19, ...(this.picked === null ? unpicked : { title: "Clicked view", n: this.picked }) }];
    if (!label) {
      const ranked = ["First", "Second", "Third"].map((rank, n) => ({ id: rank, title: `${rank} choice`, n: order[n], radius: 13 }));
      return [...marks, ...ranked.slice(0, order.length).map((mark, n) => ({ ...mark, color: [STYLE.chosen, STYLE.best, STYLE.third][n] }))];
    }
    marks.push(
      { id: "best", title: "Best view", n: order[0], color: STYLE.best, radius: 12 },
      { id: "worst", title: "Worst view", n: order.at(-1), color: STYLE.worst, radius: 12 },
    );
    if (values.scores) marks.push({ id: "chosen", title: "The head's choice", n: bestFirst(values.scores)[0], color: STYLE.chosen, radius: 15.5 });
    return marks;
  }

  /** Lines of text about a candidate. */
  describe(n) {
    const { values, places, directions } = this.snippet;
    const lines = Object.entries(values).map(([name, all]) => {
      const rank = 1 + all.filter((value) => value > all[n]).length;
      return `${VALUE_NAMES[name]} ${fixed(all[n])}${name === "expected" ? "" : `, rank ${rank}`}`;
    });
    const vector = (rows) => rows[n].map((x) => fixed(x, 2)).join(", ");
    return places ? [...lines, `stand at ${vector(places)}`, `look along ${vector(directions)}`] : lines;
  }

  async pick(n) {
    this.picked = n;
    place.set({ view: n });
    await this.drawCandidates();
  }

  async pickAndShow(n) {
    await this.pick(n);
    byId("depth-picked").scrollIntoView({ block: "nearest" });
  }

  step(steps) {
    update(() => {
      const order = bestFirst(this.snippet.values[this.shownBy.by]);
      return this.pickAndShow(order[Math.min(Math.max(order.indexOf(this.marks[0].n) + steps, 0), order.length - 1)]);
    });
  }

  async drawCandidates() {
    const { frusta, bearings, numbers } = this.snippet, { by } = this.shownBy, { marks } = this;
    const values = this.snippet.values[by], low = least(values), high = most(values);
    const texts = numbers.map((number, n) => [`candidate ${number}`, ...this.describe(n)]);
    const hover = { customdata: [...numbers.keys()], hoverinfo: "text", text: texts.map((lines) => lines.join("<br>")) };
    Object.assign(this.plan.scene, {
      arrows: bestFirst(values).reverse().map((n) => ({
        at: frusta[n][0], bearing: bearings[n], color: colour("gain", (values[n] - low) / (high - low)), title: texts[n].join("\n"), number: numbers[n],
      })),
      rings: [{ at: this.snippet.trajectory.at(-1), color: INK, radius: 3 }, ...marks.map((mark) => ({ ...mark, at: frusta[mark.n][0] }))],
    });
    this.plan.drawMarks();
    colourKey(byId("gain-key"), "gain", VALUE_NAMES[by], [low, (low + high) / 2, high].map(brief));
    legend(byId("marks"), [
      ...marks, { title: "Walk, to the small ring", color: INK, shape: "line" },
      { title: "Points", color: STYLE.points, shape: "dot" }, { title: "Lowest and highest", color: STYLE.pale_points, shape: "dot" },
    ]);
    this.drawSwitch(by);
    await this.drawDepths(marks);
    await this.drawRanking(marks, hover);
    await this.space.draw(this.snippet, { values, hover, scale: { colorscale: plotlyScale("gain"), cmin: low, cmax: high } }, marks);
  }

  drawSwitch(by) {
    for (const button of byId("colouring").querySelectorAll("button")) {
      const name = button.dataset.by;
      Object.assign(button, { hidden: !(name in this.snippet.values), ariaPressed: name === by });
      button.onclick = () => update(() => {
        place.set({ by: (this.by = name) });
        return this.drawCandidates();
      });
    }
    byId("colouring").hidden = byId("colouring").querySelectorAll("button:not([hidden])").length < 2;
  }

  async drawDepths(marks) {
    const { depth, depth_of_points, numbers } = this.snippet, [near, far] = [STYLE.depth_ticks[0], STYLE.depth_ticks.at(-1)];
    const roots = await Promise.all(marks.map(({ n }) => unpack(depth[n])));  // Square roots keep near depths fine.
    [byId("picked"), byId("depths")].forEach((element) => element.replaceChildren());
    marks.forEach(({ id, title, n, color }, order) => {
      const figure = card(byId(order ? "depths" : "picked"), title, `#${numbers[n]}${depth_of_points ? ", points only" : ""}`);
      figure.firstChild.style.color = color;
      const shareOf = (root) => Math.log(root ** 2 / near) / Math.log(far / near);
      picture(figure, roots[order], "depth", shareOf, (root) => (root ? `${fixed(root ** 2, 1)} m` : "nothing hit")).id = `depth-${id}`;
      this.describe(n).forEach((line) => add(figure, "p", line));
    });
  }

  async drawRanking(marks, hover) {
    const { values } = this.snippet, { label } = this.shownBy, element = byId("ranking");
    element.parentNode.hidden = !(label && values.scores);
    if (element.parentNode.hidden) return;
    const isNew = !element.on, x = values[label], y = values.scores;
    await draw(element, [
      { x, y, ...hover, mode: "markers", showlegend: false, marker: { color: "#98a2b1", size: 6 } },
      ...marks.map(({ n, title, color, radius }) => ({
        x: [x[n]], y: [y[n]], name: title, mode: "markers", hoverinfo: "skip", cliponaxis: false,
        marker: { symbol: "circle-open-dot", size: 1.3 * radius - 4, color, line: { width: 2 } },
      })),
    ], { xaxis: titled(TITLES[label]), yaxis: titled(VALUE_NAMES.scores), hovermode: "closest", showlegend: true, margin: { l: 4, r: 12, t: 4, b: 4 } });
    if (isNew) element.on("plotly_click", ({ points }) => update(() => this.pick(points[0].customdata)));
  }

  drawVolumes() {
    const volumes = Object.entries(this.snippet.volumes), slider = byId("height");
    byId("volume-card").hidden = !volumes.length;
    byId("volumes").replaceChildren();
    if (!volumes.length) return;
    const side = volumes[0][1].length, [low, high] = report.volume_heights;
    if (Number(slider.max) !== side - 1) Object.assign(slider, { max: side - 1, value: Math.round(0.3 * side) });
    byId("height-text").textContent = `${fixed(low + ((slider.valueAsNumber + 0.5) * (high - low)) / side, 2)} m from the camera`;
    for (const [name, volume] of volumes) {
      const figure = card(byId("volumes"), VOLUME_NAMES[name], name), top = most(volume.flat(2)) || 1;
      const rows = [...volume[slider.valueAsNumber]].reverse();
      picture(figure, rows, "volume", (value) => value / top, (value) => fixed(value, 2)).id = name;
      colourKey(add(figure, "div"), "volume", "", ["0", brief(top)]);
    }
  }
}
