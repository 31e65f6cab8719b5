// The page itself, from what needs attention down to every cell. It follows the address.

const SECTIONS = [
  ["attention", "Needs attention", "", attention],
  ["mfu", "MFU", "Each cell's latest figure, which opens its run. One that is struck out does not stand for a sound run today, and its tag says why.", matrix],
  ["images", "Image against image", "By the median of up to 14 nights since each cell's last change, unless the latest contradicts them, as in bench compare. Longer is slower.", pairs],
  ["sweeps", "Sweeps", "By each point's latest run. A star marks the most TFLOP/s among those that still run as they should.", sweeps],
  ["scaling", "Scaling", "Each chip's throughput against that on the fewest of the same chips, over recent nights as in bench scaling.", scaling],
  ["investigations", "Experiments and bisections", "Those of the last 30 nights, but for a bisection that an incident above shows.", investigations],
  ["chips", "Chip-hours and cost", "Those of attempts that failed or were cancelled are lost.", spending],
  ["cells", "All cells", "", allCells],
];

const main = document.getElementById("main"), nav = el("nav"), found = el("span.soft", {id: "found", role: "status"});
const words = el("input", {id: "filter", type: "search", placeholder: "Filter by cell, suite or failure", ariaLabel: "Filter", oninput: setFilter});
const state = el("select", {id: "state", ariaLabel: "State", onchange: setFilter});
let drawnFor;

function setFilter() {
  history.replaceState(null, "", address({filter: words.value, state: state.value}));
  drawSections();
}

function drawSections() {
  if (drawnFor === address()) return;
  drawnFor = address();
  const filter = currentFilter(), chosen = addressed().get("state") ?? "";
  const counts = Map.groupBy(data.entries.flatMap(stateNames), (name) => name);
  const names = [...new Set([ATTENTION, ...counts.keys(), chosen])].filter((name) => name && (counts.has(name) || name === chosen));
  state.replaceChildren(el("option", {value: ""}, "Any state"), ...names.map((name) => el("option", {value: name}, `${name} (${amount(counts.get(name)?.length ?? 0)})`)));
  state.value = chosen;
  if (words.value !== (addressed().get("filter") ?? "")) words.value = addressed().get("filter") ?? "";
  found.textContent = filter.isOn ? `${amount(filter.entries.length)} of ${plural(data.entries.length, "cell")}` : "";
  dropCharts(main);
  const drawn = SECTIONS.map(([id, title, note, draw]) => [id, title, note, draw(filter)]).filter((section) => section[3]);
  main.replaceChildren(...drawn.map(([id, title, note, content]) => el("section", {id}, el("h2", {}, title), note && el("p.soft", {}, note), content)));
  nav.replaceChildren(...drawn.map(([id, title]) => el("a", {href: address({at: id})}, title)));
}

function followAddress() {
  drawSections();
  const at = addressed().get("at") ?? location.hash.slice(1);
  if (SECTIONS.some(([id]) => id === at)) document.getElementById(at)?.scrollIntoView();
  showCell();
}

const madeDays = Math.floor((Date.now() - Date.parse(data.made)) / DAY_MS);
document.title = `Benchmarks: ${data.name}`;
document.getElementById("top").append(el("div", {},
  el("h1", {}, document.title),
  el("p.soft", {}, `Made ${data.made.replace("T", " ").replace("Z", " UTC")} `, madeDays > 0 && tag("suspect", `${plural(madeDays, "day")} old`)),
  data.lastNight && tiles(),
  el("div.bar", {}, words, state, found),
  nav));
// A link to the address that is already there changes nothing by itself.
document.getElementById("top").addEventListener("click", ({target}) => target.closest("a")?.hash === location.hash && followAddress());
addEventListener("hashchange", followAddress);
// Every age changes with the date, also on a page that was left open.
const dateNow = () => Math.floor(Date.now() / DAY_MS), openedOn = dateNow();
setInterval(() => dateNow() !== openedOn && location.reload(), 60_000);
followAddress();
