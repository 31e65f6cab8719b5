// The view of one cell: its states, its history, and the run that the address names. It never shows another in its place.

const dialog = document.getElementById("cell");
let histories;

// The first of `columns` has the first character of every id, and so on.
function idsOf(columns) {
  const characters = columns.map((column) => [...column]);
  return characters[0].map((_, at) => characters.map((column) => column[at]).join("").trimEnd());
}

async function historyOf(entry) {
  histories ??= document.getElementById("histories").textContent.split(" ");
  const bytes = Uint8Array.from(atob(histories[data.entries.indexOf(entry)]), (character) => character.charCodeAt(0));
  const past = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  const timed = past.baselines.flatMap((baseline) => {
    Object.assign(baseline, {runs: idsOf(baseline.runs), times: numbersOf(baseline.times), mfus: numbersOf(baseline.mfus)});
    let time = Date.parse(baseline.firstNight);
    baseline.nights = baseline.gaps.map((days) => new Date((time += days * DAY_MS)).toISOString().slice(0, 10));
    return baseline.runs.map((id, at) => {
      const [failure, unmet] = past.faults[id] ?? [];
      return {id, night: baseline.nights[at], time: baseline.times[at], mfu: baseline.mfus[at], status: failure ? "failed" : "succeeded", failure, unmet};
    });
  });
  const untimed = past.untimed.map(([id, night, stage, status, failure, excluded]) => ({id, night, stage, status, failure, excluded}));
  past.runs = [...untimed, ...timed].sort((one, other) => one.night.localeCompare(other.night) || past.reruns.indexOf(one.id) - past.reruns.indexOf(other.id));
  return past;
}

function showDialog(title, ...parts) {
  const focused = dialog.contains(document.activeElement) && document.activeElement.id;
  const close = el("button", {id: "close", onclick: () => dialog.close()}, "Close");
  dropCharts(dialog);
  dialog.replaceChildren(el("div.bar", {}, el("h2", {id: "cell-title"}, title), close), el("div.parts", {}, parts));
  if (!dialog.open) dialog.showModal();
  if (focused) dialog.querySelector(`#${focused}:enabled`)?.focus();
  if (!dialog.contains(document.activeElement)) (document.getElementById("run") ?? close).focus();
}

const cannotShow = (...text) => el("p.card.notice.warn", {id: "unknown"}, text);

function runChooser(entry, runs, run) {
  const at = runs.indexOf(run), go = (to) => location.replace(addressOf(entry, runs[to].id));
  const step = (id, label, to) => el("button", {id, disabled: !run || !runs[to], onclick: () => go(to)}, label);
  const options = runs.map((each) => el("option", {selected: each === run}, `${each.night} · ${outcomeOf(each)}`));
  const select = el("select", {id: "run", ariaLabel: "Run", onchange: ({target}) => go(target.selectedIndex)},
    options, !run && el("option", {selected: true, disabled: true}, "Choose a run"));
  return el("div.bar", {}, step("earlier", "Earlier", at - 1), select, step("later", "Later", at + 1));
}

function historyCard(entry, past, run) {
  const sight = entry.visible == null
    ? "It has too few nights to tell its noise, so no slowdown can be seen yet."
    : `Its noise lets us see a slowdown of ${percent(entry.visible)} within about a week.`;
  return el("div.card", {}, chart(`Step time of ${nameOf(entry)} by night`, () => historyFigure(entry, past, run?.id), "history"), el("p.soft", {}, sight));
}

async function showCell() {
  const hash = location.hash, wanted = addressed(), [key, training] = [wanted.get("cell"), wanted.get("training")];
  if (!key) return dialog.close();
  const present = !entriesByCell.has(key) && Object.hasOwn(data.renamed, key) ? data.renamed[key] : key;
  const entry = findEntry(present, training);
  if (!entry) {
    const others = entriesByCell.get(present)?.map((each) => cellLink(each));
    return showDialog(key, others
      ? cannotShow(`It has no training ${training}. It has `, joined(others, ", "), ".")
      : cannotShow("This page has no such cell: it was in no suite when the page was made. ", el("code", {}, "bench runs"), " lists the attempts of any cell that has run."));
  }
  const past = await historyOf(entry);
  if (hash !== location.hash) return;
  const id = wanted.get("run") ?? entry.latest ?? entry.run, run = past.runs.find((each) => each.id === id);
  const states = entry.states.map((state) => el("li", {}, stateLink(entry, state), prose(state[1])));
  showDialog(nameOf(entry),
    present !== key && el("p", {id: "renamed"}, `${key} has been renamed to this.`),
    states.length > 0 && el("ul.states", {}, states),
    id && !run && cannotShow(`This page has no run ${id} of this cell. It may be newer than the page, or an experiment's. Try `, command("explain", id), "."),
    entry.run && historyCard(entry, past, run),
    past.runs.length > 0 && runChooser(entry, past.runs, run),
    run && runParts(run, past.details[run.id]));
}

dialog.onclose = () => !dialog.open && addressed().has("cell") && history.replaceState(null, "", address());
dialog.onclick = ({target, clientX}) => {
  const {left, right} = dialog.getBoundingClientRect();
  if (target === dialog && (clientX < left || clientX > right)) dialog.close();
};
