// What concerns a whole run or cache: the figures, the worst misses, the labels' classes and the training curves.

const percent = (value) => (value == null ? "–" : `${fixed(100 * value, 0)}%`);
const figuresFor = (metric) => [
  { name: "regret", title: "Regret", sign: -1, text: fixed, meaning: `the ${TITLES[metric]} that the chosen view lacks of the best one's` },
  { name: "spearman", title: "Spearman", sign: 1, text: fixed, meaning: "how well all views are ordered, from −1 to 1" },
  { name: "top1_recall", title: "Top 1", sign: 1, text: percent, meaning: "how often the best view is the first choice" },
  { name: "top3_recall", title: "Top 3", sign: 1, text: percent },
  { name: "top5_recall", title: "Top 5", sign: 1, text: percent },
];
const better = ({ sign }) => `${sign > 0 ? "higher" : "lower"} is better`;
const withInterval = (row, { name, text }) => [text(row[name]), interval(row.intervals[name], text)];

function showResults({ caption, tables }) {
  byId("results").hidden = false;
  byId("judged").textContent = caption;
  const [{ metric, rows: [head, ...baselines] }, other] = tables;
  for (const figure of figuresFor(metric).filter(({ meaning }) => meaning)) {
    const tile = card(byId("tiles"), figure.title, better(figure)), [value, ends] = withInterval(head, figure);
    const strongest = baselines[bestFirst(baselines.map((row) => figure.sign * (row[figure.name] ?? 0)))[0]];
    const line = add(tile, "p");
    add(line, "b", `${value} `);
    add(line, "small", ends);
    const [rival, rivalEnds] = withInterval(strongest, figure);
    add(add(tile, "p", `Strongest baseline: ${strongest.title.toLowerCase()}, ${rival} `), "small", rivalEnds);
    add(tile, "p", figure.meaning, "soft");
  }
  byId("other-metric").hidden = !other;
  if (other) byId("other-title").textContent = `The same choices, judged by ${TITLES[other.metric]}`;
  tables.forEach(({ metric, rows }, n) => {
    const figures = figuresFor(metric);
    const heads = [`By ${TITLES[metric]}`, ...figures.map((figure) => [figure.title, better(figure)])];
    table(byId(n ? "other-baselines" : "baselines"), heads, rows.map((row) => [[row.title, row.meaning], ...figures.map((x) => withInterval(row, x))]));
  });
}

function showMisses(misses, browser) {
  byId("misses-section").hidden = !misses.length;
  const title = TITLES[report.metric];
  const rows = table(byId("misses"), ["Snippet", `Best ${title}`, `Chosen ${title}`, "Regret"],
    misses.map(({ best, chosen }) => ["", fixed(best), fixed(chosen), fixed(best - chosen)]));
  rows.forEach((row, n) => {
    const number = report.snippets.findIndex(({ key }) => key === misses[n].key);
    add(row.firstChild, "button", report.snippets[number].name);
    row.onclick = () => {
      browser.choose(number);
      byId("browser").scrollIntoView();
      byId("plan").focus({ preventScroll: true });
    };
  });
}

function drawCharts(bins, history) {
  byId("charts-section").hidden = false;
  // All are made before any is drawn, or the first would take the whole row.
  const plot = (id, title, detail) => Object.assign(add(card(byId("charts"), title, detail), "div", "", "plot"), { id });
  const histogram = plot("bins", bins.title, bins.detail);
  histogram.parentNode.classList.add("wide");
  const curves = !history ? [] : [
    ["loss", "Loss", "the line marks the epoch kept", { train_loss: "training", val_loss: "validation" }],
    ["spearman", "Spearman", "validation; higher is better", { val_spearman: "validation" }],
    ["regret", "Regret", "validation; lower is better", { val_regret: "validation" }],
  ].filter((curve) => Object.keys(curve[3])[0] in history.epochs[0]).map(([id, title, detail, series]) => [plot(id, title, detail), series]);
  const [tickvals, ticktext] = bins.ticks, widths = bins.counts.map((_, n) => bins.sides[n + 1] - bins.sides[n]);
  return Promise.all([
    draw(histogram, [
      { type: "bar", x: bins.sides.slice(0, -1), offset: 0, width: widths, y: bins.counts, hoverinfo: "skip", marker: { color: "#a9b0ee" } },
      { x: bins.edge_places, y: bins.edges.map(() => most(bins.counts)), mode: "markers", marker: { size: 4, color: INK }, hoverinfo: "text",
        text: bins.edges.map((edge, n) => `class ${n + 1} starts at ${brief(edge)}`) },
    ], {
      shapes: bins.edge_places.map(upright), hovermode: "x",
      xaxis: { ...titled(bins.axis), tickvals, ticktext }, yaxis: { ...titled("candidates"), type: "log", dtick: 1 },
    }),
    ...curves.map(([element, series]) => draw(element, Object.entries(series).filter(([name]) => name in history.epochs[0]).map(([name, title]) => ({
      x: column(history.epochs, "epoch"), y: column(history.epochs, name), name: title, mode: "lines+markers",
      marker: { size: 4 }, line: { color: title === "training" ? "#aab2be" : STYLE.chosen },
    })), { showlegend: Object.keys(series).length > 1, shapes: [upright(history.best_epoch)], xaxis: titled("epoch") })),
  ]);
}
