// What all sections use. Users' text reaches the page through textContent alone, and never reaches Plotly, which reads
// markup in its labels.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const STYLE = report.style, INK = STYLE.ink, TITLES = report.titles;
const ARRAYS = { int8: Int8Array, uint8: Uint8Array, int16: Int16Array, uint32: Uint32Array };

const byId = (id) => document.getElementById(id);
const fixed = (value, digits = 3) => (value == null ? "–" : value.toFixed(digits));
const brief = (value) => String(Number(value.toPrecision(3)));
const column = (rows, n) => rows.map((row) => row[n]);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const bestFirst = (values) => [...values.keys()].sort((a, b) => values[b] - values[a]);
const interval = (ends, text = fixed) => (ends ? `[${ends.map((end) => text(end)).join(", ")}]` : "");

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function addShape(parent, tag, attributes = {}) {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return shape;
}

function card(parent, title, detail = "") {
  const figure = add(parent, "figure", "", "card");
  add(add(figure, "figcaption", title), "small", detail);
  return figure;
}

/** A head or a cell is a text, or a text and a smaller one. Returns the body's rows. */
function table(element, heads, rows) {
  const fill = (cell, content) => [content].flat().forEach((text, n) => (n ? add(cell, "small", text) : cell.append(text)));
  const head = element.createTHead().insertRow(), body = element.createTBody();
  heads.forEach((content) => fill(add(head, "th"), content));
  return rows.map((cells) => {
    const row = body.insertRow();
    cells.forEach((content, n) => {
      const cell = row.insertCell();
      cell.dataset.head = [heads[n]].flat()[0];
      fill(cell, content);
    });
    return row;
  });
}

function legend(element, entries) {
  element.replaceChildren();
  for (const { title, color, shape = "ring" } of entries) add(element, "span", title, shape).style.setProperty("--colour", color);
}

// Colours

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
const PALETTES = Object.fromEntries(Object.entries(STYLE.scales).map(([name, colours]) => [name, colours.map(channels)]));

/** Red, green and blue at a share of the way along a scale. */
function shade(scale, share) {
  const palette = PALETTES[scale], at = Math.min(Math.max(share || 0, 0), 1) * (palette.length - 1);
  const below = palette[Math.floor(at)], above = palette[Math.ceil(at)];
  return below.map((value, n) => Math.round(value + (at % 1) * (above[n] - value)));
}

const colour = (scale, share) => `rgb(${shade(scale, share).join(",")})`;
const plotlyScale = (scale) => STYLE.scales[scale].map((hex, n, all) => [n / (all.length - 1), hex]);

/** A scale with its `ticks`, which are texts at even distances. */
function colourKey(element, scale, title, ticks) {
  element.replaceChildren();
  element.classList.add("key");
  add(element, "span", title);
  const bar = add(element, "div");
  bar.style.setProperty("--scale", STYLE.scales[scale].join(","));
  ticks.forEach((text) => add(bar, "span", text));
}

/** A canvas of one pixel for each value. Null ones stay clear. */
function raster(rows, scale, shareOf) {
  const canvas = Object.assign(document.createElement("canvas"), { width: rows[0].length, height: rows.length });
  const image = new ImageData(canvas.width, canvas.height), known = new Map();
  rows.forEach((row, y) => row.forEach((value, x) => {
    if (value === null) return;
    if (!known.has(value)) known.set(value, [...shade(scale, shareOf(value)), 255]);
    image.data.set(known.get(value), 4 * (y * canvas.width + x));
  }));
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** A raster on the page, which tells the value under the pointer. */
function picture(parent, rows, scale, shareOf, textOf) {
  const canvas = parent.appendChild(raster(rows, scale, shareOf));
  canvas.className = "picture";
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const row = rows[Math.floor((offsetY / canvas.clientHeight) * canvas.height)];
    canvas.title = textOf(row?.[Math.floor((offsetX / canvas.clientWidth) * canvas.width)]);
  };
  return canvas;
}

// Charts

const titled = (text) => ({ title: { text, standoff: 6 } });
const upright = (x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 0.7, dash: "dot" } });

function draw(element, traces, layout = {}) {
  const axis = { gridcolor: "#eef0f3", zeroline: false, automargin: true };
  return Plotly.react(element, traces, {
    margin: { l: 4, r: 4, t: 4, b: 4 }, showlegend: false, font: { family: "system-ui, sans-serif", size: 11, color: INK },
    legend: { orientation: "h", y: 1, yanchor: "bottom" }, ...layout,
    xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true, doubleClick: "reset" });
}

// Data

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

// Changes

/** Drawing takes turns, so that quick clicks never mix two snippets. */
const update = (() => {
  let queue = Promise.resolve(), waiting = 0;
  return (change) => {
    waiting += 1;
    document.body.dataset.ready = "false";
    queue = queue.then(change).catch(reportError).finally(() => { document.body.dataset.ready = --waiting === 0; });
  };
})();

/** The reader's place is kept in the address, so that it survives a reload and can be passed on. */
const place = {
  get: (name) => new URLSearchParams(location.hash.slice(1)).get(name),
  number(name, count) {
    const value = Number(this.get(name) ?? NaN);
    return Number.isInteger(value) && value >= 0 && value < count ? value : null;
  },
  set(changes) {
    const all = { ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes };
    history.replaceState(null, "", `#${new URLSearchParams(Object.entries(all).filter(([, value]) => value !== null))}`);
  },
};

/** A list between two buttons. Of choices in quick succession only the last is shown. Returns how to choose. */
function chooser(list, names, show) {
  const PAUSE = 200;
  let choices = 0;
  names.forEach((name) => add(list, "option", name));
  function choose(number, pause = 0) {
    const wanted = (list.selectedIndex = (number + names.length) % names.length), due = performance.now() + pause, own = ++choices;
    update(async () => {
      await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
      if (own === choices) await show(wanted);
    });
  }
  list.onchange = () => choose(list.selectedIndex, PAUSE);
  list.previousElementSibling.onclick = () => choose(list.selectedIndex - 1);
  list.nextElementSibling.onclick = () => choose(list.selectedIndex + 1);
  return choose;
}

/** Calls `pick` with the nearest of the `spots()`, in pixels of the element, to a click that was no drag. */
function onPick(element, spots, pick) {
  const REACH = 16, DRAG = 5;
  let pressed = null;
  element.addEventListener("pointerdown", (event) => { pressed = event.button === 0 && !event.target.closest("button") && event; }, true);
  window.addEventListener("pointerup", ({ clientX, clientY }) => {
    const isClick = pressed && Math.hypot(clientX - pressed.clientX, clientY - pressed.clientY) < DRAG;
    pressed = null;
    if (!isClick) return;
    const { left, top } = element.getBoundingClientRect();
    const gaps = spots().map(([x, y]) => Math.hypot(left + x - clientX, top + y - clientY));
    if (least(gaps) < REACH) pick(gaps.indexOf(least(gaps)));
  }, true);
}

/** The wheel scrolls the page past an element, until that is clicked or Ctrl is held. Call it before the element listens. */
function wheelOnlyIfMeant(element) {
  let isMeant = false;
  element.addEventListener("pointerdown", () => { isMeant = true; }, true);
  element.addEventListener("pointerleave", ({ buttons }) => { isMeant &&= buttons > 0; });
  element.addEventListener("wheel", (event) => isMeant || event.ctrlKey || event.stopImmediatePropagation(), { capture: true, passive: true });
}
