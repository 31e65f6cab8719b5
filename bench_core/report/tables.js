// The sections of figures. Each figure stands beside its age and its cell's states.

const figureOf = (entry) => (entry.mfu == null ? seconds(entry.step) : percent(entry.mfu));
const pointOf = (entry) => entry.cell.split("/").slice(3).join("/");
const standing = (entry) => el("div", {}, stateLinks(entry), entry.run && age(entry.night));

// One tag for each state among some entries. Where several have it, the tag lists them.
function groupStates(members) {
  const all = members.flatMap((entry) => entry.states.map((state) => ({entry, state})));
  return [...Map.groupBy(all, ({state}) => state[0])].map(([name, own]) => {
    const links = own.map(({entry, state}) => el("a.state", {href: addressOf(entry, state[2]), title: state[1]}, pointOf(entry)));
    if (members.length === 1) return stateLink(own[0].entry, own[0].state);
    return el("details.points", {}, el("summary", {}, tag(name, `${own.length} ${name}`)), links.map((link) => el("div", {}, link)));
  });
}

function groupCell({members: indexes, best, doubt}) {
  const members = indexes.map((index) => data.entries[index]), entry = data.entries[best] ?? (members.length === 1 && members[0].run && members[0]);
  if (!entry) return [members.length > 1 && el("div.soft", {}, "No point has a figure that stands."), groupStates(members)];
  const notes = [entry.mfu == null && "no MFU", members.length > 1 && `${doubt ? "perhaps " : ""}best of ${members.filter((each) => each.isSound).length}`, age(entry.night)];
  const link = el(`a.figure.heat.${entry.isSound ? "" : "past"}`, {href: addressOf(entry, entry.run), title: [nameOf(entry), entry.whyNoMfu, doubt].filter(Boolean).join("\n")},
    el("b", {}, figureOf(entry)), el("span.soft", {}, joined(notes, ", ")));
  link.style.setProperty("--share", percent(entry.isSound ? entry.mfu ?? 0 : 0));
  return [link, groupStates(members)];
}

function matrix(filter) {
  const {images} = data.matrix, rows = data.matrix.rows.filter((row) => Object.values(row.groups).some((group) => group.members.some(filter.has)));
  const cellsOf = ({name: [model, hardware, rest], groups}) => [
    el("td", {}, model, " ", el("span.soft", {}, joined([hardware, rest]))),
    ...images.map((image) => el("td.group", {}, Object.hasOwn(groups, image) && el("div", {}, groupCell(groups[image])))),
  ];
  return rows.length > 0 && table(["Model and hardware", ...images], rows, cellsOf);
}

function pairs(filter) {
  const found = data.pairs.filter((pair) => filter.has(pair.base) || filter.has(pair.other)), known = found.filter((pair) => pair.change != null);
  const cellsOf = (pair) => {
    const [base, other] = [data.entries[pair.base], data.entries[pair.other]];
    return [
      [cellLink(other), standing(other)], el("td", {}, el("div", {}, cellLink(base, base.cell.split("/")[2]), standing(base))),
      el(`td.${toneOfPair(pair)}`, {}, el("div", {}, pair.change == null ? "unknown" : signed(pair.change), el("div.soft", {}, pair.doubt))),
    ];
  };
  return found.length > 0 && el("div.grid", {},
    table(["Cell", "Against", "Step time"], found, cellsOf, 5),
    known.length > 1 && el("div.card", {}, chart("The largest gaps in step time between images", () => pairsFigure(known.slice(0, 10)))));
}

function sweepCard(sweep) {
  const bestLine = ([image, {members, best, doubt}]) => {
    const entry = data.entries[best];
    const which = entry ? [figureLink(entry, `${pointOf(entry)}, ${figureOf(entry)}`), " ", age(entry.night)] : "no point has a figure that stands";
    return el("div.best", {}, el("p", {}, `Best on ${image}: `, which), doubt && el("p.soft", {}, doubt), groupStates(members.map((index) => data.entries[index])));
  };
  return el("article.card", {}, el("h3", {}, sweep.title), Object.entries(sweep.groups).map(bestLine),
    chart(`The sweep of ${sweep.title} over ${sweep.axis}`, () => sweepFigure(sweep)));
}

function sweeps(filter) {
  const found = data.sweeps.filter((sweep) => Object.values(sweep.groups).some((group) => group.members.some(filter.has)));
  return found.length > 0 && cards(found, sweepCard, 4);
}

function scaling(filter) {
  const found = data.scaling.filter((row) => filter.has(row.entry)), hasCost = found.some((row) => row.cost != null);
  const cellsOf = ({entry: index, base, chips, perChip, efficiency, cost, note}) => {
    const entry = data.entries[index];
    const shown = (value, write, stands = entry.isSound) => (value == null ? "unknown" : el(`td.${stands ? "" : "past"}`, {}, write(value)));
    return [
      [cellLink(entry), standing(entry), note && el("div.soft.reason", {}, prose(note))], shown(chips, amount, true), shown(perChip, amount),
      index === base ? "the smallest" : shown(efficiency, percent, entry.isSound && data.entries[base].isSound), ...(hasCost ? [shown(cost, money)] : []),
    ];
  };
  return found.length > 0 && table(["Cell", "Chips", "Tokens/s a chip", "Efficiency", ...(hasCost ? ["Cost of 1B tokens"] : [])], found, cellsOf, 10);
}

function spending(filter) {
  const {total, causes, cost, unpriced, experiments} = data.spending;
  const facts = [
    filter.isOn && "These are of all cells, whatever the filter.",
    total.unknown > 0 && `The chip-hours and the cost of ${amount(total.unknown)} of ${plural(total.runs, "run")} are unknown, and are in no total: such a run was ingested, has not ended, or was not timed.`,
    cost != null && `${total.unknown ? "The other runs" : "All the runs"} cost ${money(cost)} at the prices in bench.yaml.`,
    cost != null && unpriced >= 0.01 && `That leaves out ${amount(unpriced)} chip-hours with no price.`,
    (experiments.hours >= 0.01 || experiments.unknown > 0) && `Experiments and bisections took ${chipHoursOf(experiments)}.`,
  ].filter(Boolean);
  const hasHours = total.hours > 0;
  return (hasHours || cost > 0 || total.unknown > 0) && el("div.grid", {},
    el("div.card", {}, hasHours && chart("Chip-hours used and lost, by night", () => spendingFigure(data.spending)), facts.length > 0 && el("p.soft", {id: "cost"}, facts.join(" "))),
    causes.length > 0 && table(["Lost to", "Attempts", "Chip-hours"], causes, ([name, own]) => [name, own.runs, own.hours == null ? "unknown" : amount(own.hours) + butUnknown(own)]));
}

function allCells({entries}) {
  const hasCost = entries.some((entry) => entry.cost != null);
  const figures = (entry) => [
    figureLink(entry, entry.mfu == null ? "unknown" : percent(entry.mfu)), seconds(entry.step), ...(hasCost ? [entry.cost == null ? "unknown" : money(entry.cost)] : []),
    age(entry.night), entry.runs, entry.visible == null ? "unknown" : percent(entry.visible),
  ].map((content, at) => el(`td.${entry.isSound || at > 1 + hasCost ? "" : "past"}`, {}, content));
  const cellsOf = (entry) => [
    [cellLink(entry), " ", stateLinks(entry), entry.whyNoMfu && el("div.soft.reason", {}, prose(`No MFU: ${entry.whyNoMfu}`))],
    ...(entry.run ? figures(entry) : [el("td.soft", {colSpan: 5 + hasCost}, `No figure. ${entry.states[0]?.[1] ?? ""}`)]),
  ];
  const headings = ["Cell", "MFU", "Step time", ...(hasCost ? ["Cost of 1B tokens"] : []), "Measured", "Runs", "Smallest visible slowdown"];
  return entries.length > 0 && table(headings, entries, cellsOf);
}
