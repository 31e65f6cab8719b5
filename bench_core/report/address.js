// The address after # holds the filter, the section and the open run, so whatever is on the screen can be shared.

const ATTENTION = "needs attention";
const entriesByCell = Map.groupBy(data.entries, (entry) => entry.cell);

const addressed = () => new URLSearchParams(location.hash.slice(1));

// The filter stays as it is, unless `parts` has another.
function address(parts = {}) {
  const now = addressed(), all = {filter: now.get("filter"), state: now.get("state"), ...parts};
  return `#${new URLSearchParams(Object.entries(all).filter(([, value]) => value))}`;
}

// With no run, it is that of the cell's latest attempt.
const addressOf = (entry, run) => address({cell: entry.cell, training: entry.training, run});
const cellLink = (entry, text = nameOf(entry)) => el("a.cell", {href: addressOf(entry)}, text);
const figureLink = (entry, ...content) => el("a.figure", {href: addressOf(entry, entry.run)}, ...content);

function stateLink(entry, [name, reason, run]) {
  return el(`a.tag.${TONES[name] ?? ""}`, {href: addressOf(entry, run), title: reason}, name);
}

const stateLinks = (entry) => entry.states.map((state) => stateLink(entry, state));

function findEntry(cell, training) {
  return entriesByCell.get(cell)?.find((each) => !training || each.training === training);
}

// Where `bench ui` serves the page, Dagster is at the reader's own address for it, through whatever tunnel.
function runLink(id) {
  const ui = location.protocol !== "file:" && location.pathname === data.servedAt ? location.origin : data.uiUrl;
  return id && /^https?:/.test(ui) && el("a", {href: `${ui}/runs/${encodeURIComponent(id)}`}, "Open the run in Dagster");
}

// A cell that is below its expectation has a failure incident, so it counts as failing too.
function stateNames(entry) {
  const names = entry.states.map(([name]) => name);
  if (names.includes("below expectation")) names.push("failing");
  return names.some((name) => TONES[name]) ? [ATTENTION, ...names] : names;
}

const openFailures = data.incidents.filter((each) => each.kind === "failure" && each.status === "open");
const failuresByCell = Map.groupBy(openFailures.flatMap(({cells, message}) => cells.map((cell) => ({cell, message}))), (each) => each.cell);

function textOf(entry) {
  const messages = failuresByCell.get(entry.cell)?.map((each) => each.message) ?? [];
  return [nameOf(entry), entry.suite, ...stateNames(entry), ...entry.states.map(([, reason]) => reason), ...messages].join(" ");
}

function currentFilter() {
  const words = (addressed().get("filter") ?? "").toLowerCase().split(/\s+/).filter(Boolean), state = addressed().get("state");
  const hasWords = (text) => words.every((word) => text.toLowerCase().includes(word));
  const chosen = new Set(data.entries.filter((entry) => (!state || stateNames(entry).includes(state)) && hasWords(textOf(entry))));
  return {
    isOn: Boolean(state || words.length),
    entries: [...chosen],
    has: (index) => chosen.has(data.entries[index]),
    // For what is about several cells, and has words of its own.
    finds: (cells, text = "") => cells.some((cell) => entriesByCell.get(cell)?.some((each) => chosen.has(each))) || (!state && hasWords([text, ...cells].join(" "))),
  };
}
