// What needs a person: the tiles, the incidents, and what experiments and bisections have found.

const isLive = (incident) => ["open", "suspect"].includes(incident.status);
const pressing = data.incidents.filter((each) => isLive(each) && !each.quarantined);
// A night's runs may span two dates, and a run by day begins a new one.
const isNew = (incident) => pressing.includes(incident) && !incident.isUsual && Date.parse(data.lastNight) - Date.parse(incident.began) <= DAY_MS;

function keyLink(cell, training, name = cell) {
  const entry = findEntry(cell, training);
  return entry ? cellLink(entry, name) : findEntry(cell) ? name : `${name} (in no suite now)`;
}

function runLinks({cell, training, slowdown, runs}, isOneOfSeveral) {
  const entry = findEntry(cell, training);
  const link = ([label, id, night]) => (entry ? el("a.run", {href: addressOf(entry, id)}, `${label}, ${night}`) : [`${label}, `, command("explain", id)]);
  return [el("span.key", {}, entry ? (training ? nameOf(entry) : cell) : `${cell} (in no suite now)`),
    isOneOfSeveral && slowdown != null && ` ${signed(slowdown)}`, el("div.soft", {}, joined(runs.map(link)))];
}

function bisectionPart(bisection) {
  const {id, status, summary, notes, link, culprit, runs, chip_hours: chipHours, probes} = bisection;
  const facts = [`${status === "running" ? "So far, " : ""}${plural(runs, "run")}`, chipHours > 0 && `${amount(chipHours)} chip-hours`, id];
  const lineups = [...Map.groupBy(probes, (probe) => probe.over).values()];
  return el("div.bisection", {},
    el("p", {}, el("b", {}, summary), " ", link && outsideLink(link, culprit ? "Open the commit" : "Open the commits")),
    notes.map((note) => el("p.soft", {}, prose(note))),
    lineups.map((own) => chart(`The bisection's probes, by ${own[0].over}`, () => probesFigure(own, culprit), "probes")),
    el("p.soft", {}, joined(facts)));
}

function commitsPart({commits, commits_summary: summary, commits_link: link, bisection}) {
  const line = (each) => [outsideLink(each.link, el("code", {}, each.commit.slice(0, 7))), " ", each.subject];
  return summary && el("div.commits", {},
    el("p", {}, summary, " ", link && outsideLink(link, "Compare them")),
    listOf(commits ?? [], bisection?.culprit ? 0 : 3, line));
}

function incidentCard(incident) {
  const {id, kind, status, summary, onset, began, failure, nights, owners, message, changed, links, profile, losses, bisection} = incident;
  const facts = [`Since ${onset}`, plural(nights, "night"), began !== onset && `${failure} since ${began}`, ...owners, incident.quarantined && "in quarantine", id];
  return el(`article.card.notice.${incident.quarantined ? "" : TONES[status] ?? ""}`, {},
    el("h3", {}, isNew(incident) && tag("new"), tag(status), summary),
    el("p.soft", {}, joined(facts)),
    message && (kind === "failure" ? el("p.mono", {}, message) : el("p.lines", {}, prose(message))),
    bisection && bisectionPart(bisection),
    commitsPart(incident),
    profile && chart("The parts of a profiled step, before and since", () => splitFigure(["before", "since"], profile), "split"),
    losses && [links.length > 1 && el("p.soft", {}, `The loss of ${losses.cell}:`), chart("The loss before and since", () => lossFigure(losses.curves), "probes")],
    listOf(changed, 3, (change) => el("code", {}, change)),
    listOf(links, 3, (link) => runLinks(link, links.length > 1)));
}

function attention(filter) {
  const found = data.incidents.filter((each) => filter.finds(each.cells, [each.id, each.summary, each.message, ...each.owners].join(" ")));
  const [live, closed] = [found.filter(isLive), found.filter((each) => !isLive(each))];
  const verbs = {enter: "Add", leave: "Remove", renew: "Renew"};
  const notice = (title, items, draw) => items.length > 0 && el("article.card.notice.warn", {}, el("h3", {}, title), listOf(items, 4, draw));
  const others = [
    notice("Files that cannot be read", data.problems, (problem) => problem),
    notice("Missed this week", data.missed.filter(([, , cells]) => filter.finds(cells)), ([night, suite, cells]) => `${night}: ${plural(cells.length, "cell")} of ${suite}`),
    notice("Quarantine", data.advice.filter((each) => filter.finds([each.cells])), (each) => `${verbs[each.action]} ${each.cells}. ${each.reason}`),
  ].filter(Boolean);
  const allWell = filter.isOn ? el("p.card", {}, "No incident is open for what the filter finds.")
    : data.lastNight ? el("p.card.notice.good", {}, `No incident is open. The latest runs are from ${ageOf(data.lastNight)}.`)
    : el("p.card", {}, "Nothing has run yet. Start with: ", el("code", {}, `bench run ${data.entries[0]?.suite ?? "SUITE"}`));
  return [
    live.length ? cards(live, incidentCard, 8) : allWell,
    others.length > 0 && el("div.grid", {}, others),
    closed.length > 0 && el("details", {}, el("summary", {}, `Closed lately: ${closed.length}`), cards(closed, incidentCard, 8)),
  ];
}

function findingLine({cell, training, name, verdict, change, against, loss, lastRun, notes}) {
  const figures = [verdict !== "failed" && `${change} against the ${against}`, loss === "changed" ? tag("loss changed") : `loss ${loss}`, lastRun && ["its last run: ", command("explain", lastRun)]];
  return [tag(verdict), keyLink(cell, training, name), el("div.soft", {}, joined(figures)), notes.map((note) => el("div.soft", {}, prose(note)))];
}

function investigationCard({id, kind, date, cells, chipHours, subject, headline, findings, bisection, problem}) {
  return el("article.card.notice", {},
    el("h3", {}, tag(kind), subject ?? cells.map((cell) => keyLink(cell))),
    el("p.soft", {}, joined([age(date), !bisection && (chipHours.hours > 0 || chipHours.unknown > 0) && chipHoursOf(chipHours), command("explain", id)])),
    (problem || headline) && el("p", {}, problem ?? headline),
    listOf(findings ?? [], 3, findingLine),
    bisection && bisectionPart(bisection));
}

function investigations(filter) {
  const {listed, more} = data.investigations, onCards = data.incidents.filter(isLive).map((each) => each.bisection?.id);
  const found = listed.filter((each) => !onCards.includes(each.id) && filter.finds(each.cells, `${each.id} ${each.subject ?? ""}`));
  return found.length > 0 && [cards(found, investigationCard, 4), more > 0 && el("p.soft", {}, `${amount(more)} earlier ones are left out. `, el("code", {}, "bench results --experiments"), " lists their runs.")];
}

function tiles() {
  const {succeeded, ...others} = data.tonight, [used, lost] = [sum(data.spending.used), sum(data.spending.lost)];
  const rest = Object.entries(others).filter(([, count]) => count).map(([status, count]) => `${amount(count)} ${status}`);
  const hasTrouble = ["failed", "missed", "cancelled", "running"].some((status) => others[status]);
  const ran = sum(Object.values(data.tonight)), idle = data.cells - ran;
  const tile = (parts, figure, label, tone = "") => el(`a.card.${tone}`, {href: address({filter: null, state: null, ...parts})}, el("b", {}, figure), el("span.soft", {}, label));
  function ofKind(kind, noun) {
    const own = pressing.filter((each) => each.kind === kind), open = own.filter((each) => each.status === "open").length, suspect = own.length - open;
    const counts = joined([open && `${amount(open)} open`, suspect && `${amount(suspect)} suspect`], ", ").join("");
    if (kind === "slowdown" && !own.length && !data.canShowSlowdowns) return tile({at: "cells"}, "?", "slowdowns: no cell has nights enough to tell");
    return (own.length > 0 || kind !== "numerics") && tile({at: "attention"}, amount(own.length), `${noun}: ${counts || "none open"}`, open ? "bad" : suspect ? "warn" : "good");
  }
  const fresh = pressing.filter(isNew), isOld = daysSince(data.lastNight) > 7;
  return el("div.grid.tiles", {},
    fresh.length > 0 && tile({at: "attention"}, `${amount(fresh.length)} new`, fresh[0].summary + (fresh.length > 1 ? `, and ${fresh.length - 1} more` : ""), "bad"),
    tile({at: "cells"}, `${amount(succeeded)} of ${amount(ran)}`,
      [`passed on ${data.lastNight.replaceAll("-", "\u2011")} (${ageOf(data.lastNight)})`, ...rest].join(", ") + (idle ? `. ${plural(idle, "cell")} had no run then` : ""),
      hasTrouble || isOld || !succeeded ? "warn" : idle ? "" : "good"),
    ofKind("slowdown", "slowdowns"), ofKind("numerics", "changed losses"), ofKind("failure", "failures"),
    used + lost > 0 && tile({at: "chips"}, amount(used + lost), `chip-hours in 30 nights${lost && 2 * data.spending.total.unknown < data.spending.total.runs ? `, ${percent(lost / (used + lost), 0)} lost` : ""}${butUnknown(data.spending.total)}`));
}
