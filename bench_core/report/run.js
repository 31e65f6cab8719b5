// One run, in the view of its cell: a result with its arithmetic, or any other attempt with its cause.

function labelled(title, lines, ...more) {
  const rows = lines.flatMap(([label, text]) => [el("dt", {}, label), el("dd.mono", {}, text)]);
  return el("section.card", {}, el("h3", {}, title), el("dl", {}, rows), ...more);
}

const command = (name, run) => el("code", {}, `bench ${name} ${run}`);
const lineageCard = (detail) => labelled("Lineage", detail.lineage, el("p", {}, runLink(detail.dagsterRun)));

function outcomeOf({time, mfu, status, failure, stage, excluded}) {
  if (excluded) return "excluded";
  if (time) return joined([seconds(time), `MFU ${percent(mfu)}`, failure]).join("");
  return status === "succeeded" ? `${stage} succeeded, with no step time for this training` : status === "missed" ? status : `${status} in ${stage}${failure ? `: ${failure}` : ""}`;
}

function flopsCard({whyNoMfu, flopsCheck, flopsCheckReason, peakMemory}) {
  const check = flopsCheck ? [tag(flopsCheck), flopsCheckReason !== whyNoMfu && prose(flopsCheckReason)] : "none. This row was stored without one; bench recompute adds it.";
  return el(`div.card.notice.${whyNoMfu ? "warn" : TONES[flopsCheck] ?? ""}`, {id: "flops"},
    whyNoMfu && el("p", {}, el("b", {}, "No MFU. "), prose(whyNoMfu)),
    el("p", {}, "FLOPs check: ", check),
    peakMemory != null && el("p", {}, `Peak memory: ${(peakMemory / 2 ** 30).toFixed(2)} GiB on one device`));
}

function profileCard({note, parts, ops, file}, runId) {
  const row = ([name, time, share]) => el("tr", {}, el("td.mono", {}, name), el("td", {}, time.replace(" ", "\u00a0")), el("td", {}, percent(share)));
  const head = el("thead", {}, el("tr", {}, ["Largest ops", "Time", "Share"].map((each) => el("th", {scope: "col"}, each))));
  return el("section.card.wide", {id: "profile"}, el("h3", {}, "Where the time went"), el("p.soft", {}, note),
    chart("The parts of a profiled step of this run", () => splitFigure([""], parts), "split"),
    el("table", {}, head, el("tbody", {}, ops.map(row))),
    el("p.soft", {}, "More: ", command("profile", runId), ". From ", el("code", {}, file)));
}

function resultParts(run, detail) {
  const {numbers, areSteady} = detail.steps, [times, lossAt] = [detail.steps.times, detail.steps.losses].map(numbersOf);
  const steps = numbers.map((step, at) => [step, times[at], areSteady[at], lossAt[at]]);
  const timed = steps.filter(([, time]) => time);
  const losses = steps.filter(([, , , loss]) => loss != null).map(([step, , , loss]) => [step, loss]);
  const thinned = () => detail.isThinned && el("p.soft", {}, "Only some of its steps are drawn, so a spike may lie between them.");
  return [flopsCard(detail), el("div.grid", {},
    timed.length > 0 && el("section.card", {id: "steps"}, el("h3", {}, "Steps"), chart("The time of each step of this run", () => stepsFigure(timed)), thinned()),
    losses.length > 0 && el("section.card", {id: "loss"}, el("h3", {}, "Loss"), chart("The loss at each step of this run", () => lossFigure([["loss", losses]])), thinned()),
    labelled("Arithmetic", [...detail.arithmetic, ...detail.warnings.map((warning) => ["warning", warning])]),
    lineageCard(detail),
    detail.profile && profileCard(detail.profile, run.id))];
}

function logCard(run, {lastLines, logProblem}) {
  const lines = lastLines?.length ? el("pre.mono", {tabIndex: 0}, lastLines.join("\n")) : el("p", {}, lastLines ? "Its log is empty or missing." : logProblem ?? "This page has no room for it.");
  return el("section.card", {id: "log"}, el("h3", {}, "The end of its log"), lines, el("p.soft", {}, "All of it: ", command("logs", run.id)));
}

function attemptParts(run, detail) {
  return [detail.hasLog && logCard(run, detail), el("div.grid", {},
    detail.facts.length > 0 && labelled("How it went", detail.facts),
    lineageCard(detail))];
}

function runParts(run, detail) {
  const why = run.excluded ? `It is excluded: ${run.excluded}` : run.unmet || detail?.message;
  const tone = run.excluded ? "" : TONES[run.status] ?? "";
  return [
    el(`div.card.notice.${tone}`, {id: "outcome"}, el("h3", {}, `${run.night} · ${outcomeOf(run)}`), why && el("p.mono.lines", {}, why),
      el("p.soft", {}, "Run ", el("code", {id: "run-id"}, run.id), " · ", age(run.night))),
    detail ? (run.time ? resultParts : attemptParts)(run, detail)
      : el("p.card", {}, "This page has no room for every run's details. For this one: ", command(run.excluded ? "runs" : "explain", run.id)),
  ];
}
