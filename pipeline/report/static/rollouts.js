// A comparison in closed loop: its curves, and each policy's path.

const POLICY_COLOURS = ["#4338ca", "#d97706", "#0c9b6a", "#d6455d", "#0e7490", "#a21caf", "#64748b", "#4d7c0f"];
const UNCOVERED = "#ee8d9c";
const policyColour = (n) => POLICY_COLOURS[n % POLICY_COLOURS.length];

function showComparison({ caption, policies }) {
  byId("comparison").hidden = false;
  byId("compared").textContent = caption;
  const cell = (estimate, digits) => (estimate ? [fixed(estimate.mean, digits), interval(estimate.interval, (x) => fixed(x, digits))] : "–");
  const heads = ["Policy", ["AUC", "higher is better"], ["Last coverage", "higher is better"], ["Last error (m²)", "lower is better"], "Path (m)"];
  table(byId("policies"), heads, policies.map(([name, { auc, coverage, error, metres }]) => (
    [name, cell(auc), cell(coverage?.at(-1)), cell(error.at(-1)), cell(metres, 1)]
  ))).forEach((row, n) => { row.firstChild.style.color = policyColour(n); });
  legend(byId("policy-legend"), policies.map(([title], n) => ({ title, color: policyColour(n), shape: "line" })));
  const measure = policies.some(([, figures]) => figures.coverage) ? "coverage" : "error";
  const curves = policies.map(([, figures], n) => ({ steps: figures[measure], color: policyColour(n) })).filter(({ steps }) => steps);
  const bands = curves.filter(({ steps }) => steps[0].interval).map(({ steps, color }) => ({
    x: [...steps.keys(), ...[...steps.keys()].reverse()], y: [...steps.map((x) => x.interval[0]), ...steps.map((x) => x.interval[1]).reverse()],
    mode: "none", fill: "toself", fillcolor: `${color}18`, hoverinfo: "skip",
  }));
  const lines = curves.map(({ steps, color }) => ({ y: column(steps, "mean"), mode: "lines", line: { color }, hovertemplate: "%{y:.3f}<extra></extra>" }));
  const yaxis = { ...titled(measure === "coverage" ? "coverage" : "error (m²)"), rangemode: "tozero" };
  return draw(byId("curves"), [...bands, ...lines], { xaxis: titled("views taken"), yaxis, hovermode: "x" });
}

class PathBrowser {
  constructor(starts) {
    byId("paths-section").hidden = false;
    this.starts = starts;
    this.panels = starts[0].paths.map(([name], n) => {
      const figure = card(byId("paths"), name);
      figure.firstChild.style.color = policyColour(n);
      return { detail: figure.firstChild.lastChild, plan: new FloorPlan(add(figure, "div", "", "tall")) };
    });
    const steps = report.plan.policies[0][1].error.length - 1;
    Object.assign(byId("step"), { max: steps, value: place.number("step", steps + 1) ?? steps, oninput: () => this.draw() });
    byId("step").onchange = () => place.set({ step: byId("step").value });
    colourKey(byId("step-key"), "step", "first covered by", ["the start", steps < 8 ? "" : `view ${Math.round(steps / 4)}`, `view ${steps}`]);
    legend(byId("path-legend"), [
      { title: "Not yet covered", color: UNCOVERED, shape: "dot" }, { title: "Path", color: INK, shape: "line" }, { title: "Start", color: INK },
    ]);
    chooser(byId("start"), column(starts, "name"), (number) => this.show(number))(place.number("start", starts.length) ?? 0);
  }

  async show(number) {
    const { floor, surface, spacing, paths } = this.starts[number];
    this.spacing = spacing;
    this.surface = await unpack(surface);
    this.paths = await Promise.all(paths.map(async ([, path]) => ({ ...path, first_covered: await unpack(path.first_covered) })));
    const ground = await unpackFloor(floor), near = boxOf([...this.surface, ...this.paths.flatMap(({ places }) => places)]);
    place.set({ start: number });
    for (const { plan } of this.panels) {
      Object.assign(plan.scene, { floor: ground, dots: [] });
      plan.frame(near, floor?.box ?? near);
    }
    this.draw();
  }

  draw() {
    const step = byId("step").valueAsNumber, steps = Number(byId("step").max);
    const colours = Array.from({ length: step + 1 }, (_, n) => colour("step", Math.sqrt(n / steps)));  // Most is covered early.
    byId("step-text").textContent = `${step} of ${steps}`;
    this.paths.forEach(({ places, bearings, coverage, first_covered }, n) => {
      const { plan, detail } = this.panels[n], walked = places.slice(0, step + 1), last = walked.length - 1;
      detail.textContent = coverage.length ? `coverage ${fixed(coverage[step])}${last < step ? ", stuck" : ""}` : "";
      Object.assign(plan.scene, {
        dots: [{ points: this.surface, color: first_covered.map((first) => colours[first] ?? UNCOVERED), metres: 1.5 * this.spacing }],
        lines: [{ points: walked, color: "#fff", width: 3 }, { points: walked, color: INK, width: 1.2 }],
        arrows: walked.map((at, view) => ({ at, bearing: bearings[view], color: view === last ? STYLE.chosen : INK, title: `view ${view}` })),
        rings: [{ at: places[0], color: INK, radius: 12 }],
      });
      plan.draw();
    });
  }
}
