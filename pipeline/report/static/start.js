// Each section appears if the page has its data.

byId("about").textContent = report.about;
report.notes.forEach((note) => add(byId("notes"), "li", note));
byId(report.plan ? "terms-of-plans" : report.snippets[0].places ? "terms-of-captures" : "terms").hidden = false;
window.onhashchange = () => location.reload();
if (report.results) showResults(report.results);
if (report.snippets) {
  const browser = new SnippetBrowser();
  if (report.results) showMisses(report.results.misses, browser);
}
if (report.bins) update(() => drawCharts(report.bins, report.history));
if (report.plan) update(() => showComparison(report.plan));
if (report.plan?.starts.length) new PathBrowser(report.plan.starts);
