// Charts, drawn by Plotly once it has loaded, and again when the colour scheme changes.

// From a blob, the browser compiles it on another thread while we lay out the page.
const library = new Blob([document.getElementById("library").textContent], {type: "text/javascript;charset=utf-8"});
const libraryLoaded = new Promise((onload) => document.head.append(el("script", {src: URL.createObjectURL(library), onload})));
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads a few HTML tags in its labels.
const literal = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// One chart is drawn at a time, so that none delays a click: the open cell's, then those in view, then the rest.
const undrawn = new Set();
let isDrawing = false;
async function drawAll() {
  if (isDrawing) return;
  isDrawing = true;
  await libraryLoaded;
  const isInView = (node) => Math.abs(node.getBoundingClientRect().top) < innerHeight;
  try {
    while (undrawn.size) {
      const nodes = [...undrawn], urgent = nodes.find((each) => dialog.contains(each)) ?? nodes.find(isInView);
      await new Promise((resolve) => setTimeout(resolve, urgent ? 20 : 250));
      const node = [...undrawn].find((each) => dialog.contains(each)) ?? urgent ?? nodes[0];
      undrawn.delete(node);
      await node.draw();
    }
  } finally {
    isDrawing = false;
  }
}

// `figure` gives the traces and the layout. A point whose customdata is an address leads there.
function chart(description, figure) {
  const node = el("div.chart", {role: "img", ariaLabel: description});
  node.draw = async () => {
    await libraryLoaded;
    if (!node.isConnected) return;
    const [traces, {xaxis, yaxis, ...layout}] = figure();
    const axis = {gridcolor: colour("line"), zerolinecolor: colour("idle"), automargin: true, fixedrange: true};
    await Plotly.newPlot(node, traces, {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: {color: colour("soft"), family: "system-ui, sans-serif", size: 12},
      colorway: colour("series").split(/,\s*/),
      margin: {t: 8, r: 12, b: 8, l: 8},
      legend: {orientation: "h", y: 1, yanchor: "bottom"},
      hovermode: "closest",
      xaxis: {...axis, ...xaxis},
      yaxis: {...axis, ...yaxis},
      ...layout,
    }, {displayModeBar: false, responsive: true});
    node.on("plotly_click", ({points: [point]}) => point.customdata && (location.hash = point.customdata));
  };
  undrawn.add(node);
  drawAll();
  return node;
}

matchMedia("(prefers-color-scheme: dark)").onchange = () => document.querySelectorAll(".chart").forEach((each) => each.draw());

function historyFigure(series, {baselines, lost}, chosen) {
  const traces = [], shapes = [], annotations = [];
  for (const {label, nights, runs, times, mfus, changes} of baselines) {
    traces.push({
      x: nights, y: times, mode: "markers", name: literal(label), showlegend: baselines.length > 1,
      marker: {size: runs.map((run) => (run === chosen ? 13 : nights.length > 120 ? 4.5 : 7)), opacity: 0.85, line: {width: 0}},
      customdata: runs.map((run) => addressOf(series, run)),
      text: mfus.map((mfu) => `MFU ${percent(mfu)}`), hovertemplate: "%{x}<br>%{y} s, %{text}<extra></extra>",
    });
    const steps = changes.filter(([, , , isDrift]) => !isDrift);
    const level = (from, to, y) => shapes.push({type: "line", x0: nights[from], x1: nights[to], y0: y, y1: y, line: {color: colour("idle"), width: 1.5}});
    steps.forEach(([at, before, after], index) => {
      if (!index) level(0, at, before);
      level(at, steps[index + 1]?.[0] ?? nights.length - 1, after);
    });
    for (const [at, before, after, isDrift] of changes) {
      const color = colour(after > before ? "bad" : "good"), x = nights[at];
      shapes.push({type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: {color, width: 1.5, dash: "dot"}});
      annotations.push({x, yref: "paper", y: 1, xanchor: "right", showarrow: false, font: {color}, text: signed(after / before - 1) + (isDrift ? " drift" : "")});
    }
  }
  if (lost.length) {
    traces.push({
      x: lost.map(([night]) => night), y: lost.map(() => 0.03), yaxis: "y2", mode: "markers", name: "failed or missed", showlegend: true,
      marker: {symbol: "x", color: colour("bad")}, text: lost.map(([, why]) => literal(why)), hovertemplate: "%{x}<br>%{text}<extra></extra>",
    });
  }
  const yaxis2 = {overlaying: "y", range: [0, 1], visible: false, fixedrange: true};
  return [traces, {shapes, annotations, xaxis: {type: "date", tickformat: "%b %-d"}, yaxis: {title: {text: "step time, s"}}, yaxis2}];
}

function stepsFigure(steps) {
  const steady = steps.filter(([, , isSteady]) => isSteady), rest = steps.filter(([, , isSteady]) => !isSteady);
  const ceiling = 2 * Math.max(...(steady.length ? steady : steps).map(([, time]) => time));
  const trace = (own, name, color) => ({
    x: own.map(([step]) => step), y: own.map(([, time]) => Math.min(time, ceiling)), text: own.map(([, time]) => seconds(time)),
    name, mode: "markers", hovertemplate: "step %{x}: %{text}<extra></extra>",
    marker: {color, symbol: own.map(([, time]) => (time > ceiling ? "triangle-up" : "circle")), size: 7},
  });
  const layout = {xaxis: {title: {text: "step"}}, yaxis: {title: {text: "seconds"}, rangemode: "tozero"}};
  return [[trace(steady, "steady", colour("accent")), trace(rest, "left out", colour("idle"))], layout];
}

// `bars` has a name for each bar, and `parts` a name for each part with its seconds in each bar.
function splitFigure(bars, parts) {
  const colours = [...colour("series").split(/,\s*/).slice(0, 3), colour("idle")];
  const traces = parts.map(([name, ...times], index) => ({
    type: "bar", orientation: "h", name, y: bars, x: times.map((time) => 1000 * time), marker: {color: colours[index]},
    hovertemplate: `${name}: %{x:.4~g} ms<extra></extra>`,
  }));
  const legend = {orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal"};
  return [traces, {barmode: "stack", legend, xaxis: {ticksuffix: " ms", tickangle: 0}, yaxis: {autorange: "reversed", showgrid: false}}];
}

function splitChart(description, bars, parts) {
  const node = chart(description, () => splitFigure(bars, parts));
  node.classList.add("split");
  return node;
}

// The probes of one lineup of candidates, each at its place from the good end to the bad one.
function probesFigure(probes, culprit) {
  const measure = ["step_time_s", "loss"].find((name) => probes.some((each) => each[name] != null));
  const nameOf = ({over, candidate}) => literal(over === "image" && candidate.length === 10 ? candidate : candidate.split(":").at(-1).slice(0, 7));
  const traces = [["good", "good"], ["bad", "bad"], [null, "accent"], ["broken", "idle"]].map(([side, tone]) => {
    const own = probes.filter((each) => each.side === side), isOffTheScale = measure && side === "broken";
    return {
      name: side ?? "in doubt", mode: "markers", x: own.map((each) => each.position), yaxis: isOffTheScale ? "y2" : "y",
      y: own.map((each) => (isOffTheScale ? 0.06 : measure ? each[measure] / (each.work_ratio ?? 1) : Number(Boolean(each.failure)))),
      marker: {color: colour(tone), symbol: side === "broken" ? "x" : "circle", size: 9, opacity: 0.8},
      text: own.map((each) => [nameOf(each), each.failure ?? each[measure]?.toPrecision(5), each.run_id].filter(Boolean).join("<br>")),
      hovertemplate: "%{text}<extra></extra>",
    };
  });
  const inOrder = probes.toSorted((one, other) => one.position - other.position), ends = [inOrder[0], inOrder.at(-1)];
  const guilty = probes.find((each) => each.candidate === culprit);
  const line = {color: colour("bad"), width: 1.5, dash: "dot"};
  const yaxis = measure ? {title: {text: measure === "loss" ? "loss" : probes.some((each) => (each.work_ratio ?? 1) !== 1) ? "same work, s" : "step, s"}} : {tickvals: [0, 1], ticktext: ["passes", "fails"], range: [-0.4, 1.4]};
  return [traces.filter((each) => each.x.length), {
    xaxis: {tickvals: ends.map((each) => each.position), ticktext: ends.map(nameOf), showgrid: false, zeroline: false},
    yaxis: {...yaxis, zeroline: false}, yaxis2: {overlaying: "y", range: [0, 1], visible: false, fixedrange: true}, showlegend: true,
    shapes: guilty ? [{type: "line", x0: guilty.position, x1: guilty.position, yref: "paper", y0: 0, y1: 1, line}] : [],
    annotations: guilty ? [{x: guilty.position, yref: "paper", y: 0.5, showarrow: false, bgcolor: colour("card"), font: {color: colour("bad")}, text: nameOf(guilty)}] : [],
  }];
}

function probesChart(probes, culprit) {
  const node = chart(`The bisection's probes, by ${probes[0].over}`, () => probesFigure(probes, culprit));
  node.classList.add("probes");
  return node;
}

function pairsFigure(pairs) {
  const others = pairs.map((pair) => data.series[pair.other]);
  const bars = {
    type: "bar", orientation: "h", y: pairs.map((_, index) => index), x: pairs.map((pair) => pair.change),
    customdata: others.map((series) => addressOf(series)), hovertext: others.map((series) => literal(nameOf(series))),
    marker: {color: pairs.map((pair) => colour(toneOfPair(pair) || "idle"))}, hovertemplate: "%{hovertext}: %{x:+.1%}<extra></extra>",
  };
  const ticktext = others.map(({cell}) => literal(cell.length > 30 ? `${cell.slice(0, 15)}…${cell.slice(-14)}` : cell));
  return [[bars], {xaxis: {tickformat: "+.1~%"}, yaxis: {autorange: "reversed", tickvals: bars.y, ticktext, showgrid: false, zeroline: false}}];
}

function sweepFigure({axis, curves, best}) {
  const hasMfu = data.series[best].usualMfu != null;
  const traces = curves.map(([name, points]) => ({
    name: literal(name), mode: "lines+markers", x: points.map(([value]) => literal(value)),
    y: points.map(([, index]) => data.series[index][hasMfu ? "usualMfu" : "usualStep"]),
    customdata: points.map(([, index]) => addressOf(data.series[index])),
    marker: {symbol: points.map(([, index]) => (index === best ? "star" : "circle")), size: points.map(([, index]) => (index === best ? 17 : 7))},
  }));
  const yaxis = {title: {text: hasMfu ? "MFU" : "step time, s"}, tickformat: hasMfu ? ".1~%" : ""};
  return [traces, {xaxis: {type: "category", title: {text: literal(axis)}}, yaxis, showlegend: curves.length <= 8}];
}

function spendingFigure({nights, used, lost}) {
  const bars = (y, name, color) => ({type: "bar", x: nights, y, name, marker: {color: colour(color)}});
  const layout = {barmode: "stack", xaxis: {tickformat: "%b %-d"}, yaxis: {title: {text: "chip-hours"}, rangemode: "nonnegative"}};
  return [[bars(used, "used", "accent"), bars(lost, "lost", "bad")], layout];
}
