// Users' text reaches the page through textContent alone, and never reaches Plotly, which reads markup in its labels.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const { ink: INK, points: POINTS, best: BEST, worst: WORST, chosen: CHOSEN, scales: SCALES } = report.style;
const GAIN = report.gain;
const ARRAYS = { int8: Int8Array, uint8: Uint8Array, int16: Int16Array, uint32: Uint32Array };
const VOLUME_NAMES = {
  occ_input: "Points", free_input: "Free space", counts: "Frames that cover it",
  occ_pr: "Occupancy", cent_pr: "Object centres",
};
const state = { snippet: null, by: "gains", picked: null };

const byId = (id) => document.getElementById(id);
const fixed = (value, digits = 3) => (value == null ? "–" : value.toFixed(digits));
const column = (rows, n) => rows.map((row) => row[n]);
const argmax = (values) => values.indexOf(Math.max(...values));
const argmin = (values) => values.indexOf(Math.min(...values));
const xyz = (rows) => ({ x: column(rows, 0), y: column(rows, 1), z: column(rows, 2) });

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

/** A captioned plot, which is made on first use. Draw only once its neighbours exist, or it takes the whole row. */
function panel(parent, id, title, detail = "") {
  if (!byId(id)) {
    const figure = add(byId(parent), "figure", "", "card");
    add(figure, "figcaption");
    add(figure, "div", "", "plot").id = id;
  }
  const caption = byId(id).previousSibling;
  caption.textContent = title;
  add(caption, "small", detail);
  return byId(id);
}

function table(id, heads, rows) {
  const head = byId(id).createTHead().insertRow(), body = byId(id).createTBody();
  heads.forEach((text) => add(head, "th", text));
  return rows.map((cells) => {
    const row = body.insertRow();
    cells.forEach((text) => add(row, "td", text));
    return row;
  });
}

function draw(element, traces, layout = {}) {
  const axis = { gridcolor: "#eef0f3", zeroline: false, automargin: true };
  return Plotly.react(element, traces, {
    margin: { l: 4, r: 4, t: 4, b: 4 }, showlegend: false, font: { family: "system-ui, sans-serif", size: 11, color: INK },
    legend: { orientation: "h", y: 1, yanchor: "bottom" }, ...layout,
    xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true, doubleClick: "reset+autosize" });
}

const titled = (text) => ({ title: { text, standoff: 6 } });
const colorbar = (text) => ({ title: { text }, thickness: 10, outlinewidth: 0, len: 0.85, xpad: 6 });
const square = (yaxis = {}) => ({
  xaxis: { visible: false, constrain: "domain" }, yaxis: { visible: false, scaleanchor: "x", constrain: "domain", ...yaxis },
});

/** Nested arrays from a packed one. */
async function unpack({ type, shape, scale, missing, data }) {
  const bytes = new Blob([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))]);
  const buffer = await new Response(bytes.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  const values = new ARRAYS[type](buffer);
  let next = 0;
  const number = (value) => (value === missing ? null : value * scale);
  const nest = (axis) => Array.from({ length: shape[axis] }, () => (axis + 1 < shape.length ? nest(axis + 1) : number(values[next++])));
  return nest(0);
}

async function unpackAll(arrays) {
  return Object.fromEntries(await Promise.all(Object.entries(arrays).map(async ([name, array]) => [name, await unpack(array)])));
}

/** The candidates that get a ring and a depth map. */
function notable() {
  const { gains, scores } = state.snippet;
  const views = [
    { id: "best", title: "Best view", n: argmax(gains), color: BEST },
    { id: "worst", title: "Worst view", n: argmin(gains), color: WORST },
  ];
  if (scores) views.push({ id: "chosen", title: "The head's choice", n: argmax(scores), color: CHOSEN });
  const middle = gains.indexOf([...gains].sort((a, b) => a - b)[gains.length >> 1]);
  views.push({ id: "picked", title: state.picked == null ? "Median view" : "Clicked view", n: state.picked ?? middle, color: INK });
  return views;
}

function candidates() {
  const { gains, scores, numbers } = state.snippet, values = state.snippet[state.by] ?? gains;
  return {
    values,
    scale: { colorscale: SCALES.gain, cmin: Math.min(...values), cmax: Math.max(...values) },
    colorbar: colorbar(values === gains ? GAIN : "score"),
    hover: {
      customdata: gains.map((_, n) => n), hoverinfo: "text",
      text: gains.map((value, n) => `candidate ${numbers[n]}<br>${GAIN} ${fixed(value, 4)}${scores ? `<br>score ${fixed(scores[n])}` : ""}`),
    },
  };
}

function drawPlan() {
  const { frusta, points, trajectory, heights, walls, box, bearings, close_up, key } = state.snippet;
  const { values, scale, colorbar, hover } = candidates(), traces = [];
  const flat = (rows) => ({ x: column(rows, 0), y: column(rows, 1), hoverinfo: "skip", showlegend: false });
  if (heights) {
    const pixel = (box[1][0] - box[0][0]) / heights[0].length;
    traces.push(
      { type: "heatmap", z: heights, x0: box[0][0] + pixel / 2, y0: box[0][1] + pixel / 2, dx: pixel, dy: pixel,
        colorscale: SCALES.floor, showscale: false, hoverinfo: "skip" },
      { ...flat(walls.flatMap((ends) => [...ends, [null, null]])), mode: "lines", line: { color: INK, width: 1.6 } },
    );
  }
  traces.push(
    { ...flat(points.filter((_, n) => n % Math.ceil(points.length / 2500) === 0)), mode: "markers",
      marker: { color: POINTS, size: 2.5, opacity: 0.5 } },
    { ...flat(trajectory), name: "Walk", showlegend: true, mode: "lines", line: { color: INK, width: 3 } },
    ...notable().map(({ title, n, color }, order) => ({
      ...flat([frusta[n][0]]), name: title, showlegend: true, mode: "markers",
      marker: { symbol: "circle-open", size: order === 2 ? 28 : 22, color, line: { width: 2 } },
    })),
    { ...flat(column(frusta, 0)), ...hover, name: "candidates", mode: "markers",
      marker: { symbol: "arrow", angle: bearings, size: 15, color: values, ...scale, colorbar, line: { color: "#fff", width: 0.5 } } },
  );
  return draw("plan", traces, {
    xaxis: { ticksuffix: " m", showgrid: false, range: [...close_up[0]] }, dragmode: "pan",
    yaxis: { ticksuffix: " m", showgrid: false, range: [...close_up[1]], scaleanchor: "x" },
    showlegend: true, legend: { orientation: "h", y: 1, yanchor: "bottom", itemsizing: "constant" }, hovermode: "closest", uirevision: key,
  });
}

function drawSpace() {
  const { frusta, points, trajectory, vertices, faces, key } = state.snippet;
  const { values, scale, colorbar, hover } = candidates();
  const edges = [0, 1, 2, 0, 3, 4, 0, 1, 4, 3, 2], lines = { type: "scatter3d", mode: "lines", hoverinfo: "skip" };
  const traces = [
    { ...xyz(points), type: "scatter3d", mode: "markers", hoverinfo: "skip", marker: { size: 1.3, color: POINTS, opacity: 0.6 } },
    { ...xyz(trajectory), ...lines, line: { color: INK, width: 6 } },
    { ...xyz(frusta.flatMap((corners) => [...edges.map((n) => corners[n]), [null, null, null]])), ...lines, name: "frusta",
      line: { width: 3.5, color: values.flatMap((value) => Array(edges.length + 1).fill(value)), ...scale } },
    { ...xyz(column(frusta, 0)), ...hover, type: "scatter3d", mode: "markers", marker: { size: 2.5, color: values, ...scale, colorbar } },
  ];
  if (faces) {
    traces.push({
      ...xyz(vertices), i: column(faces, 0), j: column(faces, 1), k: column(faces, 2), type: "mesh3d",
      intensity: column(vertices, 2), colorscale: SCALES.floor, showscale: false,
      flatshading: true, hoverinfo: "skip", lightposition: { x: 6e4, y: 1e5, z: 2e4 },
      lighting: { ambient: 0.75, diffuse: 0.3, specular: 0, fresnel: 0, facenormalsepsilon: 0 },
    });
  }
  // Axes that are symmetric about the reference camera make it the point that the view turns about.
  const axis = (reach) => ({ visible: false, showspikes: false, range: [-reach, reach] });
  const scene = { xaxis: axis(12), yaxis: axis(12), zaxis: axis(4), aspectmode: "manual", aspectratio: { x: 6, y: 6, z: 2 } };
  return draw("space", traces, { uirevision: key, scene: { ...scene, camera: { eye: { x: 0.5, y: -1.4, z: 2.4 } } } });
}

async function drawDepths() {
  const { depth, depth_of_points, gains, scores, numbers } = state.snippet, views = notable();
  const maps = await Promise.all(views.map(({ n }) => unpack(depth[n])));
  const plots = views.map(({ id, title, n, color }) => {
    const detail = `#${numbers[n]}, ${GAIN} ${fixed(gains[n])}${depth_of_points ? "; points only" : ""}`;
    const plot = panel("depths", `depth-${id}`, title, detail);
    plot.previousSibling.style.color = color;
    return plot;
  });
  const ranking = scores && panel("depths", "ranking", "Prediction against oracle");
  if (byId("ranking")) byId("ranking").parentNode.hidden = !scores;
  await Promise.all(plots.map((plot, n) => draw(plot, [{
    type: "heatmap", z: maps[n], zmin: 0, colorscale: SCALES.depth, colorbar: colorbar("m"),
    hoverongaps: false, hovertemplate: "%{z:.1f} m<extra></extra>",
  }], { ...square({ autorange: "reversed" }), plot_bgcolor: "#d9dce2" })));
  if (!scores) return;
  const colors = gains.map((_, n) => views.find((view) => view.n === n)?.color ?? "#aab2be");
  await draw(ranking, [{ x: gains, y: scores, ...candidates().hover, mode: "markers", marker: { color: colors, size: 7 } }],
    { xaxis: titled(GAIN), yaxis: titled("score"), hovermode: "closest" });
}

function drawVolumes() {
  const volumes = Object.entries(state.snippet.volumes), slider = byId("height");
  byId("volume-card").hidden = !volumes.length;
  if (!volumes.length) return null;
  const side = volumes[0][1].length, [low, high] = report.volume_heights;
  if (Number(slider.max) !== side - 1) Object.assign(slider, { max: side - 1, value: Math.round(0.3 * side) });
  byId("height-text").textContent = `${fixed(low + ((slider.valueAsNumber + 0.5) * (high - low)) / side, 2)} m`;
  for (const figure of byId("volumes").children) figure.hidden = !(figure.lastChild.id in state.snippet.volumes);
  const plots = volumes.map(([name]) => panel("volumes", name, VOLUME_NAMES[name], name));
  return Promise.all(volumes.map(([, volume], n) => draw(plots[n], [{
    type: "heatmap", z: volume[slider.valueAsNumber], zmin: 0, zmax: volume.flat(2).reduce((a, b) => Math.max(a, b), 1e-6),
    colorscale: SCALES.volume, showscale: false, hovertemplate: "%{z:.2f}<extra></extra>",
  }], square())));
}

// Drawing takes turns, so that quick clicks never mix two snippets.
let queue = Promise.resolve(), waiting = 0;
function update(change) {
  waiting += 1;
  document.body.dataset.ready = "false";
  queue = queue.then(change).catch(reportError).finally(() => { document.body.dataset.ready = --waiting === 0; });
}

function pickable(id) {
  if (!byId(id)?.on || byId(id).dataset.pickable) return;
  byId(id).dataset.pickable = "true";
  byId(id).on("plotly_click", ({ points: [{ customdata }] }) => update(() => {
    state.picked = customdata ?? state.picked;
    return Promise.all([drawPlan(), drawDepths()]);
  }));
}

function show(number) {
  const count = report.snippets.length, { arrays, volumes, ...plain } = report.snippets[(number + count) % count];
  byId("snippet").selectedIndex = (number + count) % count;
  update(async () => {
    state.snippet = { ...plain, ...(await unpackAll(arrays)), volumes: await unpackAll(volumes) };
    state.picked = null;
    byId("facts").textContent = plain.facts;
    byId("colouring").hidden = !plain.scores;
    await Promise.all([drawPlan(), drawSpace(), drawDepths(), drawVolumes()]);
    ["plan", "ranking"].forEach(pickable);
  });
}

function showResults({ caption, rows, misses }) {
  byId("results").hidden = byId("misses-section").hidden = false;
  byId("judged").textContent = caption;
  const [head, random] = column(rows, 1);
  for (const [name, title] of [["spearman", "Spearman"], ["regret", `Regret (${GAIN} lost)`], ["top1_recall", "Picks the best view"]]) {
    const tile = add(byId("tiles"), "div", title, "card");
    const text = (value) => (name === "top1_recall" ? `${fixed(100 * value, 0)}%` : fixed(value));
    add(tile, "b", text(head[name]));
    add(tile, "small", `random choice: ${text(random[name])}`);
  }
  const names = ["spearman", "regret", "top1_recall", "top3_recall", "top5_recall"];
  table("baselines", ["", "Spearman", "Regret", "Top 1", "Top 3", "Top 5"],
    rows.map(([title, figures]) => [title, ...names.map((name) => fixed(figures[name]))]));
  table("misses", ["Snippet", `Best ${GAIN}`, `Chosen ${GAIN}`, "Regret"],
    misses.map(({ key, best, chosen }) => [key, fixed(best), fixed(chosen), fixed(best - chosen)]),
  ).forEach((row, n) => row.addEventListener("click", () => {
    show(report.snippets.findIndex(({ key }) => key === misses[n].key));
    byId("browser").scrollIntoView();
  }));
}

function drawCharts() {
  const { bins, history } = report, plot = panel("charts", "bins", bins.title, bins.detail);
  const edges = bins.edges.length && panel("charts", "edges", "Class edges", "where each class starts");
  const curves = !history ? [] : [
    [panel("charts", "loss", "Loss", "the line marks the epoch kept"), { train_loss: "training", val_loss: "validation" }],
    [panel("charts", "spearman", "Spearman", "validation, within each snippet"), { val_spearman: "validation" }],
    [panel("charts", "regret", "Regret", "validation"), { val_regret: "validation" }],
  ];
  const upright = (x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 0.7, dash: "dot" } });
  return Promise.all([
    draw(plot, [{ type: "bar", x: bins.centres, y: bins.counts, marker: { color: "#a9b0ee" } }],
      { bargap: 0, shapes: bins.edges.map(upright), xaxis: titled(bins.axis), yaxis: { ...titled("candidates"), type: "log", dtick: 1 } }),
    edges && draw(edges, [{ x: bins.edges.map((_, n) => n + 1), y: bins.edges, mode: "lines+markers", line: { color: CHOSEN } }],
      { xaxis: titled("class"), yaxis: { type: bins.edges[0] > 0 ? "log" : "linear", dtick: bins.edges[0] > 0 ? 1 : null, exponentformat: "power" } }),
    ...curves.map(([element, series]) => draw(element, Object.entries(series).map(([name, title]) => ({
      x: column(history.epochs, "epoch"), y: column(history.epochs, name), name: title, mode: "lines+markers",
      marker: { size: 4 }, line: { color: title === "training" ? "#aab2be" : CHOSEN },
    })), { showlegend: Object.keys(series).length > 1, shapes: [upright(history.best_epoch)], xaxis: titled("epoch") })),
  ]);
}

byId("about").textContent = report.about;
report.notes.forEach((note) => add(byId("notes"), "li", note));
report.snippets.forEach(({ key }) => add(byId("snippet"), "option", key));
if (report.results) showResults(report.results);
byId("snippet").onchange = () => show(byId("snippet").selectedIndex);
byId("previous").onclick = () => show(byId("snippet").selectedIndex - 1);
byId("next").onclick = () => show(byId("snippet").selectedIndex + 1);
byId("height").oninput = () => update(drawVolumes);
for (const button of byId("colouring").children) {
  button.onclick = () => update(() => {
    state.by = button.dataset.by;
    for (const other of byId("colouring").children) other.ariaPressed = other === button;
    return Promise.all([drawPlan(), drawSpace()]);
  });
}
show(0);
update(drawCharts);
