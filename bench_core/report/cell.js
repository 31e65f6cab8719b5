// One cell's history, and one of its runs. The address after # says which, so it can be shared.

const dialog = document.getElementById("cell");
let histories;

async function historyOf(index) {
  histories ??= document.getElementById("histories").textContent.split(" ");
  const bytes = Uint8Array.from(atob(histories[index]), (character) => character.charCodeAt(0));
  const past = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  past.baselines.forEach((baseline, position) => {
    let time = Date.parse(baseline.firstNight);
    baseline.nights = baseline.gaps.map((days) => new Date((time += days * 864e5)).toISOString().slice(0, 10));
    baseline.runs = baseline.runs.map((id, at) => id || `${position}.${at}`);
  });
  return past;
}

function labelled(title, lines, ...more) {
  const rows = lines.flatMap(([label, text]) => [el("dt", {}, label), el("dd.mono", {}, text)]);
  return el("section.card", {}, el("h3", {}, title), el("dl", {}, rows), ...more);
}

function flopsCard({whyNoMfu, flopsCheck, flopsCheckReason, peakMemory}) {
  const check = flopsCheck ? [tag(flopsCheck), flopsCheckReason !== whyNoMfu && flopsCheckReason] : "none. This row was stored without one; bench recompute adds it.";
  return el(`div.card.notice.${whyNoMfu ? "warn" : TONES[flopsCheck] ?? ""}`, {id: "flops"},
    whyNoMfu && el("p", {}, el("b", {}, "No MFU. "), whyNoMfu),
    el("p", {}, "FLOPs check: ", check),
    peakMemory != null && el("p", {}, `Peak memory: ${(peakMemory / 2 ** 30).toFixed(2)} GiB on one device`));
}

function profileCard({note, parts, ops, file}, runId) {
  const row = ([name, time, share]) => el("tr", {}, el("td.mono", {}, name), el("td", {}, time.replace(" ", "\u00a0")), el("td", {}, percent(share)));
  const head = el("thead", {}, el("tr", {}, ["Largest ops", "Time", "Share"].map((each) => el("th", {scope: "col"}, each))));
  return el("section.card.wide", {id: "profile"}, el("h3", {}, "Where the time went"), el("p.soft", {}, note),
    splitChart("The parts of a profiled step of this run", [""], parts),
    el("table", {}, head, el("tbody", {}, ops.map(row))),
    el("p.soft", {}, "More: ", el("code", {}, `bench profile ${runId}`), ". From ", el("code", {}, file)));
}

function runParts(series, run, detail) {
  if (!detail) {
    const advice = "This page has no room for every run's steps, arithmetic and lineage. For this one: ";
    return [el("p.card", {}, advice, el("code", {}, `bench explain '${series.cell.replaceAll("'", "'\\''")}' --night ${run.night}`))];
  }
  const steps = chart("The time of each step of this run", () => stepsFigure(detail.steps));
  return [
    el("section.card", {}, el("h3", {}, "Steps"), steps),
    labelled("Arithmetic", [...detail.arithmetic, ...detail.warnings.map((warning) => ["warning", warning])]),
    detail.profile && profileCard(detail.profile, run.id),
    labelled("Lineage", detail.lineage, el("p", {}, runLink(detail.dagsterRun))),
  ];
}

async function showAddressed() {
  const address = location.hash, wanted = new URLSearchParams(address.slice(1));
  const index = data.series.findIndex((each) => each.cell === wanted.get("cell") && each.training === wanted.get("training"));
  if (index < 0) return dialog.close();
  const series = data.series[index], past = await historyOf(index);
  if (address !== location.hash) return;
  const runs = past.baselines
    .flatMap((each) => each.runs.map((id, at) => ({id, night: each.nights[at], time: each.times[at], mfu: each.mfus[at]})))
    .sort((one, other) => one.night.localeCompare(other.night));
  const run = runs.find((each) => each.id === wanted.get("run")) ?? runs.at(-1), at = runs.indexOf(run);
  const go = (to) => location.replace(addressOf(series, runs[to].id));
  const step = (id, label, to) => el("button", {id, disabled: !runs[to], onclick: () => go(to)}, label);
  const options = runs.map((each) => el("option", {selected: each === run}, `${each.night} · ${seconds(each.time)} · MFU ${percent(each.mfu)}`));
  const sight = series.visible == null
    ? "It has too few nights to tell its noise, so no slowdown can be seen yet."
    : `Its noise lets us see a slowdown of ${percent(series.visible)} within about a week.`;
  const focused = dialog.contains(document.activeElement) && document.activeElement.id;
  dialog.querySelectorAll(".chart").forEach((each) => window.Plotly?.purge(each));
  dialog.replaceChildren(
    el("div.bar", {}, el("h2", {id: "cell-title"}, nameOf(series)), tag(series.status), el("button", {id: "close", onclick: () => dialog.close()}, "Close")),
    el("p.soft", {}, `${plural(runs.length, "run")}. ${sight}`),
    el("div.card", {}, chart(`Step time of ${nameOf(series)} by night`, () => historyFigure(series, past, run.id))),
    el("div.bar", {}, step("earlier", "Earlier", at - 1), el("select", {id: "run", ariaLabel: "Run", onchange: ({target}) => go(target.selectedIndex)}, options), step("later", "Later", at + 1)),
    past.details[run.id] ? flopsCard(past.details[run.id]) : "",
    el("div.grid", {}, runParts(series, run, past.details[run.id])),
  );
  if (!dialog.open) dialog.showModal();
  if (focused) dialog.querySelector(`#${focused}:enabled`)?.focus();
  if (!dialog.contains(document.activeElement)) document.getElementById("run").focus();
}

dialog.onclose = () => location.hash.startsWith("#cell=") && history.replaceState(null, "", location.pathname + location.search);
dialog.onclick = ({target, clientX}) => {
  const {left, right} = dialog.getBoundingClientRect();
  if (target === dialog && (clientX < left || clientX > right)) dialog.close();
};
addEventListener("hashchange", showAddressed);
