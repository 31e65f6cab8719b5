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
      await node?.draw();
    }
  } finally {
    isDrawing = false;
  }
}

// `figure` gives the traces and the layout. A point whose customdata is an address leads there.
function chart(description, figure, size = "") {
  const node = el(`div.chart.${size}`, {role: "img", ariaLabel: description});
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

// Call it before taking charts off the page.
function dropCharts(parent) {
  for (const node of parent.querySelectorAll(".chart")) {
    undrawn.delete(node);
    window.Plotly?.purge(node);
  }
}
