// The page itself, from what needs attention down to the chip-hours.

const seriesByCell = Map.groupBy(data.series, (series) => series.cell);
const isLive = (incident) => ["open", "suspect"].includes(incident.status);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function cellLink(key, run) {
  const [series] = seriesByCell.get(key) ?? [];
  return series ? el("a", {href: addressOf(series, run)}, key) : key;
}

function listOf(items, most, draw) {
  const list = (own) => el("ul", {}, own.map((item) => el("li", {}, draw(item))));
  const rest = items.length > most && el("details", {}, el("summary", {}, most ? `${items.length - most} more` : "List them"), list(items.slice(most)));
  return items.length ? [list(items.slice(0, most)), rest] : [];
}

const outsideLink = (href, text) => (/^https?:/.test(href ?? "") ? el("a", {href, rel: "noreferrer"}, text) : text);

function bisectionPart(bisection) {
  const {id, status, summary, notes, link, culprit, runs, chip_hours: chipHours, probes} = bisection;
  const facts = [`${status === "running" ? "So far, " : ""}${plural(runs, "run")}`, chipHours > 0 && `${amount(chipHours)} chip-hours`, id];
  const lineups = [...Map.groupBy(probes, (probe) => probe.over).values()];
  return el("div.bisection", {},
    el("p", {}, el("b", {}, summary), " ", link && outsideLink(link, culprit ? "Open the commit" : "Open the commits")),
    notes.map((note) => el("p.soft", {}, note)),
    lineups.map((own) => probesChart(own, culprit)),
    el("p.soft", {}, facts.filter(Boolean).join(" · ")));
}

function commitsPart({commits, commits_summary: summary, commits_link: link, bisection}) {
  const line = (each) => [outsideLink(each.link, el("code", {}, each.commit.slice(0, 7))), " ", each.subject];
  return summary && el("div.commits", {},
    el("p", {}, summary, " ", link && outsideLink(link, "Compare them")),
    listOf(commits ?? [], bisection?.culprit ? 0 : 3, line));
}

function incidentCard(incident) {
  const {id, kind, status, summary, onset, nights, owners, message, changed, cells, profile, bisection} = incident;
  const facts = [`Since ${onset}`, plural(nights, "night"), ...owners, incident.quarantined && "in quarantine", id];
  return el(`article.card.notice.${incident.quarantined ? "" : TONES[status] ?? ""}`, {},
    el("h3", {}, tag(status), summary),
    el("p.soft", {}, facts.filter(Boolean).join(" · ")),
    message && el(kind === "failure" ? "p.mono" : "p.lines", {}, message),
    bisection && bisectionPart(bisection),
    commitsPart(incident),
    profile && splitChart("The parts of a profiled step, before and since", ["before", "since"], profile),
    listOf(changed, 3, (change) => el("code", {}, change)),
    listOf(cells, 3, (key) => cellLink(key, incident.run_id)),
    kind === "failure" && el("p", {}, runLink(incident.dagster_run_id)));
}

function cards(incidents) {
  const grid = el("div.grid");
  return paged(grid, grid, incidents, incidentCard, (each) => [each.summary, each.message, ...each.cells].join(" "), 8);
}

function attention() {
  const urgency = (each) => each.quarantined * 4 + (each.status !== "open") * 2 + (each.kind === "failure");
  const live = data.incidents.filter(isLive).sort((one, other) => urgency(one) - urgency(other));
  const closed = data.incidents.filter((each) => !isLive(each));
  const verbs = {enter: "Add", leave: "Remove", renew: "Renew"};
  const notice = (title, items, draw) => items.length > 0 && el("article.card.notice.warn", {}, el("h3", {}, title), listOf(items, 4, draw));
  const others = [
    notice("Missed this week", data.missed, ([night, suite, count]) => `${night}: ${plural(count, "cell")} of ${suite}`),
    notice("Quarantine", data.advice, (each) => `${verbs[each.action]} ${each.cells}. ${each.reason}`),
  ].filter(Boolean);
  const allWell = data.lastNight ? "Nothing needs a person." : "Nothing has run yet. Start with: bench run smoke";
  return [
    live.length ? cards(live) : !others.length && el("p.card.notice.good", {}, allWell),
    others.length > 0 && el("div.grid", {}, others),
    closed.length > 0 && el("details", {}, el("summary", {}, `Closed lately: ${closed.length}`), cards(closed)),
  ];
}

function matrix() {
  const {images, rows} = data.matrix;
  const entry = ([index, count]) => {
    const series = data.series[index];
    const link = el("a.heat", {href: addressOf(series), title: [`${nameOf(series)}, ${series.night}`, series.whyNoMfu].filter(Boolean).join("\n")},
      el("b", {}, series.mfu == null ? seconds(series.step) : percent(series.mfu)), tag(series.status),
      el("span.soft", {}, [series.mfu == null && "no MFU", count > 1 && `best of ${count}`, series.night !== data.lastNight && series.night].filter(Boolean).join(", ")));
    link.style.setProperty("--share", percent(series.mfu ?? 0));
    return link;
  };
  const cellsOf = ({name: [model, hardware, rest], entries}) => [
    el("td", {}, model, rest && el("div.soft", {}, rest)), hardware, ...images.map((image) => Object.hasOwn(entries, image) && entry(entries[image])),
  ];
  return table(["Model", "Hardware", ...images], rows, cellsOf, (row) => row.name.join(" "));
}

function pairs() {
  const cellsOf = ({base, other, change, significant}) => {
    const [one, two] = [data.series[base], data.series[other]];
    const doubt = significant == null ? "too few nights to tell" : "could be noise";
    return [
      linkTo(two, nameOf(two)), linkTo(one, one.cell.split("/")[2]),
      el(`td.${toneOfPair({significant, change})}`, {}, signed(change), !significant && el("div.soft", {}, doubt)),
    ];
  };
  return el("div.grid", {},
    el("div.card", {}, chart("The largest gaps in step time between images", () => pairsFigure(data.pairs.slice(0, 10)))),
    table(["Cell", "Against", "Step time"], data.pairs, cellsOf, (pair) => nameOf(data.series[pair.other]), 5));
}

function sweeps() {
  const grid = el("div.grid");
  const card = (sweep) => {
    const best = data.series[sweep.best];
    return el("article.card", {}, el("h3", {}, sweep.title),
      el("p.soft", {}, "Best: ", tag(best.status), linkTo(best, best.cell.split("/").slice(2).join("/")), best.whyNoMfu ? `. No MFU: ${best.whyNoMfu}` : `, ${percent(best.usualMfu)} MFU`),
      chart(`The sweep of ${sweep.title} over ${sweep.axis}`, () => sweepFigure(sweep)));
  };
  return paged(grid, grid, data.sweeps, card, (sweep) => sweep.title, 4);
}

function spending() {
  const {causes, cost, unpriced, experiments} = data.spending;
  const facts = [
    cost != null && `They cost ${cost.toLocaleString("en", {minimumFractionDigits: 2})} at the prices in bench.yaml.`,
    cost != null && unpriced >= 0.01 && `That leaves out ${amount(unpriced)} chip-hours with no price.`,
    experiments >= 0.01 && `Experiments and bisections took ${amount(experiments)} chip-hours.`,
  ].filter(Boolean);
  return el("div.grid", {},
    el("div.card", {}, chart("Chip-hours used and lost, by night", () => spendingFigure(data.spending)), facts.length > 0 && el("p.soft", {id: "cost"}, facts.join(" "))),
    causes.length > 0 && table(["Lost to", "Attempts", "Chip-hours"], causes, ([name, count, hours]) => [name, count, amount(hours)]));
}

function allCells() {
  const untimed = data.untimed.map(([cell, outcome]) => ({cell, training: "main", outcome: outcome ?? "never ran"}));
  const cellsOf = (each) => each.outcome
    ? [each.cell, el("td.soft", {colSpan: 5}, `No step time: ${each.outcome}`)]
    : [el("td", {}, tag(each.status), linkTo(each, nameOf(each)), each.whyNoMfu && el("div.soft.reason", {}, `No MFU: ${each.whyNoMfu}`)), linkTo(each, percent(each.mfu)), seconds(each.step), each.night, each.runs, percent(each.visible)];
  const headings = ["Cell", "MFU", "Step time", "Last run", "Runs", "Smallest visible slowdown"];
  return table(headings, [...data.series, ...untimed], cellsOf, (each) => `${nameOf(each)} ${each.status ?? ""}`);
}

function tiles() {
  const {succeeded, failed, missed} = data.tonight, [used, lost] = [sum(data.spending.used), sum(data.spending.lost)];
  const count = (kind) => data.incidents.filter((each) => each.kind === kind && each.status === "open" && !each.quarantined).length;
  const tile = (figure, label, tone = "") => el(`div.card.${tone}`, {}, el("b", {}, figure), el("span.soft", {}, label));
  return el("div.grid.tiles", {},
    tile(`${amount(succeeded)} of ${amount(succeeded + failed + missed)}`, `passed on ${data.lastNight.replaceAll("-", "\u2011")}`, failed + missed ? "warn" : "good"),
    tile(count("slowdown"), "slowdowns open", count("slowdown") ? "bad" : "good"),
    count("numerics") > 0 && tile(count("numerics"), "changed losses open", "bad"),
    tile(count("failure"), "failures open", count("failure") ? "bad" : "good"),
    tile(amount(used + lost), `chip-hours in 30 nights${lost ? `, ${percent(lost / (used + lost), 0)} lost` : ""}`));
}

const sections = [
  ["attention", "Needs attention", "", attention, true],
  ["mfu", "MFU", "Each cell's latest run. Choose any figure for its history, steps, arithmetic and lineage.", matrix, data.series.length],
  ["images", "Image against image", "By the median of up to 14 nights since each cell's last change, as in bench compare. Longer is slower.", pairs, data.pairs.length],
  ["sweeps", "Sweeps", "By the same median. A star marks the best point that still runs as it should.", sweeps, data.sweeps.length],
  ["chips", "Chip-hours", "Those of attempts that failed or were cancelled are lost.", spending, sum([...data.spending.used, ...data.spending.lost]) || data.spending.cost],
  ["cells", "All cells", "", allCells, true],
].filter((section) => section[4]);

document.title = `Benchmarks: ${data.name}`;
document.getElementById("top").append(
  el("h1", {}, document.title),
  el("p.soft", {}, `Made ${data.made}`),
  el("nav", {}, sections.map(([id, title]) => el("a", {href: `#${id}`}, title))),
  data.lastNight ? tiles() : "");
document.getElementById("main").append(
  ...sections.map(([id, title, note, draw]) => el("section", {id}, el("h2", {}, title), note && el("p.soft", {}, note), draw())));
showAddressed();
