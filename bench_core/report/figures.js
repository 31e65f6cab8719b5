// What each chart shows, as Plotly's traces and layout.

// Left to itself, Plotly gives a single point an axis of ±1, whatever that measures.
function rangeOf(values) {
  const known = values.filter(Number.isFinite), [low, high] = [Math.min(...known), Math.max(...known)];
  const margin = Math.max(0.08 * (high - low), 0.02 * Math.abs(high), 1e-9);
  return known.length ? [low - margin, high + margin] : undefined;
}

function stepAxis(numbers) {
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)], margin = Math.max(0.5, 0.03 * (high - low));
  return {title: {text: "step"}, range: [low - margin, high + margin], zeroline: false, ...(high - low < 8 && {dtick: 1})};
}

function nightAxis(nights) {
  const times = nights.map(Date.parse), [first, last] = [Math.min(...times), Math.max(...times)];
  const margin = Math.max(DAY_MS, 0.02 * (last - first)), range = [first - margin, last + margin].map((each) => new Date(each).toISOString());
  return {type: "date", tickformat: "%b %-d", range, ...(last - first < 6 * DAY_MS && {dtick: DAY_MS})};
}

function historyFigure(entry, {baselines, runs}, chosen) {
  const traces = [], shapes = [], annotations = [];
  for (const {label, nights, runs: ids, times, mfus, changes} of baselines) {
    traces.push({
      x: nights, y: times, mode: "markers", name: literal(label), showlegend: baselines.length > 1,
      marker: {size: ids.map((run) => (run === chosen ? 13 : nights.length > 120 ? 4.5 : 7)), opacity: 0.85, line: {width: 0}},
      customdata: ids.map((run) => addressOf(entry, run)),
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
  const lost = runs.filter((run) => !run.excluded && ["failed", "missed"].includes(run.status));
  if (lost.length) {
    traces.push({
      x: lost.map((run) => run.night), y: lost.map(() => 0.03), yaxis: "y2", mode: "markers", name: "failed or missed", showlegend: true,
      marker: {symbol: "x", color: colour("bad"), size: lost.map((run) => (run.id === chosen ? 13 : 7))},
      customdata: lost.map((run) => addressOf(entry, run.id)),
      text: lost.map((run) => literal(run.failure ?? run.status)), hovertemplate: "%{x}<br>%{text}<extra></extra>",
    });
  }
  const range = rangeOf(baselines.flatMap((each) => each.times));
  if (lost.length) range[0] -= 0.08 * (range[1] - range[0]);
  const yaxis2 = {overlaying: "y", range: [0, 1], visible: false, fixedrange: true};
  return [traces, {shapes, annotations, xaxis: nightAxis(traces.flatMap((each) => each.x)), yaxis: {title: {text: "step time, s"}, range}, yaxis2}];
}

function stepsFigure(steps) {
  const steady = steps.filter(([, , isSteady]) => isSteady), rest = steps.filter(([, , isSteady]) => !isSteady);
  const ceiling = 2 * Math.max(...(steady.length ? steady : steps).map(([, time]) => time));
  const trace = (own, name, color) => ({
    x: own.map(([step]) => step), y: own.map(([, time]) => Math.min(time, ceiling)), text: own.map(([, time]) => seconds(time)),
    name, mode: "markers", hovertemplate: "step %{x}: %{text}<extra></extra>",
    marker: {color, symbol: own.map(([, time]) => (time > ceiling ? "triangle-up" : "circle")), size: 7},
  });
  const top = 1.1 * Math.min(ceiling, Math.max(...steps.map(([, time]) => time)));
  const layout = {xaxis: stepAxis(steps.map(([step]) => step)), yaxis: {title: {text: "seconds"}, range: [0, top]}};
  return [[trace(steady, "steady", colour("accent")), trace(rest, rest.some(([, time]) => time > ceiling) ? "left out; ▲ is off the scale" : "left out", colour("idle"))], layout];
}

// `curves` has a name for each, and its steps with their losses.
function lossFigure(curves) {
  const traces = curves.map(([name, points]) => ({
    name, mode: "lines+markers", x: points.map(([step]) => step), y: points.map(([, loss]) => loss), marker: {size: 4},
    hovertemplate: "step %{x}: %{y}<extra></extra>",
  }));
  const yaxis = {title: {text: "loss"}, range: rangeOf(traces.flatMap((each) => each.y))};
  return [traces, {xaxis: stepAxis(traces.flatMap((each) => each.x)), yaxis, showlegend: curves.length > 1}];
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
  const yaxis = measure ? {title: {text: measure === "loss" ? "loss" : probes.some((each) => (each.work_ratio ?? 1) !== 1) ? "same work, s" : "step, s"}, range: rangeOf(traces.filter((each) => each.yaxis === "y").flatMap((each) => each.y))} : {tickvals: [0, 1], ticktext: ["passes", "fails"], range: [-0.4, 1.4]};
  return [traces.filter((each) => each.x.length), {
    xaxis: {tickvals: ends.map((each) => each.position), ticktext: ends.map(nameOf), showgrid: false, zeroline: false},
    yaxis: {...yaxis, zeroline: false}, yaxis2: {overlaying: "y", range: [0, 1], visible: false, fixedrange: true}, showlegend: true,
    shapes: guilty ? [{type: "line", x0: guilty.position, x1: guilty.position, yref: "paper", y0: 0, y1: 1, line}] : [],
    annotations: guilty ? [{x: guilty.position, yref: "paper", y: 0.5, showarrow: false, bgcolor: colour("card"), font: {color: colour("bad")}, text: nameOf(guilty)}] : [],
  }];
}

function pairsFigure(pairs) {
  const others = pairs.map((pair) => data.entries[pair.other]), changes = pairs.map((pair) => pair.change);
  const bars = {
    type: "bar", orientation: "h", y: pairs.map((_, index) => index), x: changes, width: Math.min(0.8, pairs.length / 6),
    customdata: others.map((entry) => addressOf(entry, entry.run)), hovertext: others.map((entry) => literal(nameOf(entry))),
    marker: {color: pairs.map((pair) => colour(toneOfPair(pair) || "idle"))}, hovertemplate: "%{hovertext}: %{x:+.1%}<extra></extra>",
  };
  const chars = innerWidth < 600 ? 9 : 15;
  const ticktext = others.map(({cell}) => literal(cell.length > 2 * chars ? `${cell.slice(0, chars)}…${cell.slice(1 - chars)}` : cell));
  const xaxis = {tickformat: "+.1~%", tickangle: 0, nticks: 5, range: [1.1 * Math.min(-0.01, ...changes), 1.1 * Math.max(0.01, ...changes)]};
  return [[bars], {xaxis, yaxis: {range: [pairs.length - 0.5, -0.5], tickvals: bars.y, ticktext, showgrid: false, zeroline: false}}];
}

// A point whose figure no longer stands is a grey cross, which no line joins.
function sweepFigure({axis, values, curves, groups}) {
  const timed = curves.map(([name, points]) => [name, points.map(([value, index]) => [value, data.entries[index]]).filter(([, entry]) => entry.run)]);
  const all = timed.flatMap(([, points]) => points), best = Object.values(groups).map((group) => data.entries[group.best]);
  const hasMfu = all.some(([, entry]) => entry.mfu != null) && all.every(([, entry]) => !entry.isSound || entry.mfu != null);
  const trace = (name, points) => ({
    name: literal(name), x: points.map(([value]) => literal(value)), y: points.map(([, entry]) => (hasMfu ? entry.mfu : entry.step)),
    customdata: points.map(([, entry]) => addressOf(entry, entry.run)),
    text: points.map(([, entry]) => literal([ageOf(entry.night), ...entry.states.map(([state]) => state)].join(", "))),
    hovertemplate: "%{y}, %{text}",
  });
  const traces = timed.map(([name, points]) => {
    const sound = points.filter(([, entry]) => entry.isSound), isBest = sound.map(([, entry]) => best.includes(entry));
    return {...trace(name, sound), mode: "lines+markers", marker: {symbol: isBest.map((is) => (is ? "star" : "circle")), size: isBest.map((is) => (is ? 17 : 7))}};
  });
  traces.push({...trace("no longer stands", all.filter(([, entry]) => !entry.isSound)), mode: "markers", marker: {symbol: "x", size: 8, color: colour("idle")}});
  const top = 1.15 * Math.max(...traces.flatMap((each) => each.y));
  const yaxis = {title: {text: hasMfu ? "MFU" : "step time, s"}, tickformat: hasMfu ? ".1~%" : "", range: [0, top]};
  const xaxis = {type: "category", categoryarray: values.map(literal), range: [-0.5, values.length - 0.5], title: {text: literal(axis)}};
  return [traces, {xaxis, yaxis, showlegend: curves.length <= 8}];
}

function spendingFigure({nights, used, lost}) {
  const bars = (y, name, color) => ({type: "bar", x: nights, y, name, marker: {color: colour(color)}});
  const layout = {barmode: "stack", xaxis: {tickformat: "%b %-d"}, yaxis: {title: {text: "chip-hours"}, rangemode: "nonnegative"}};
  return [[bars(used, "used", "accent"), bars(lost, "lost", "bad")], layout];
}
