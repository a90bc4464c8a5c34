function startGroups() {
  const groups = [...data.groups];
  const [first = {rows: [], curves: []}] = groups;
  const alike = groups.filter((group) => group.objective === first.objective && group.maximize === first.maximize);
  const together = (key) => alike.flatMap((group) => group[key]);
  if (alike.length !== 1) groups.unshift({...first, title: "all groups", rows: together("rows"), curves: together("curves")});
  const worthDrawing = data.groups.find((group) => group.rows.filter((row) => statusOf(row) === "ok").length > 1);
  offer(find("#group"), groups.map((group) => group.title), Math.max(0, groups.indexOf(worthDrawing)));
  find("#group-choice").hidden = groups.length < 2;

  const preferred = [curveMetrics.indexOf("step_time_s"), curveMetrics.findIndex((name) => /time/i.test(name))];
  offer(find("#curve-metric"), curveMetrics, [...preferred, curveMetrics.indexOf(first.objective), 0].find((n) => n >= 0));
  find("#curves .controls").hidden = curveMetrics.length < 2;

  const chosen = () => groups[find("#group").selectedIndex];
  const redraw = () => [drawAxes, drawCurves, drawMemory].forEach((drawOne) => drawOne(chosen()));
  find("#group").onchange = redraw;
  find("#curve-metric").onchange = () => drawCurves(chosen());
  redraw();
}

// A browser would break a command's lines after any hyphen.
for (const code of document.querySelectorAll("#winners > .winner pre code")) {
  code.replaceChildren(...code.textContent.split(/(\s+)/).map((part, n) => (n % 2 ? part : element("span", {}, part))));
}
startTable();
startMap();
startGroups();
if (data.scaling.length) draw(find("#scaling .charts"), data.scaling.map(scalingChart));
document.querySelectorAll("#timeline .charts").forEach((place, n) => drawTimeline(data.timelines[n], place));
