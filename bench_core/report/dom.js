"use strict";
// Building blocks. Text is only ever added as text nodes, so no name or log line can be markup.

const data = JSON.parse(document.getElementById("overview").textContent);
const TONES = Object.fromEntries(Object.entries({
  bad: ["open", "slower", "loss changed", "below expectation", "failing", "failed", "new"],
  warn: ["suspect", "loss suspect", "switching", "missed", "stale", "disagrees"],
  good: ["resolved", "agrees", "faster"],
}).flatMap(([tone, names]) => names.map((name) => [name, tone])));
// A gap between two images has a tone only if it is beyond the noise.
const toneOfPair = ({significant, change}) => significant ? (change > 0 ? "bad" : "good") : "";
const PAGE_ROWS = 25;
const DAY_MS = 864e5;

function el(spec, properties, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const numbersOf = (words) => words.split(" ").map(Number).map((each) => (Number.isFinite(each) ? each : null));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const percent = (value, digits = 1) => (value == null ? "–" : `${(100 * value).toFixed(digits)}%`);
const signed = (value) => (value > 0 ? "+" : "") + percent(value);
const seconds = (value) => `${value.toPrecision(4)}\u00a0s`;
const amount = (value) => value.toLocaleString("en", value < 1 ? {maximumSignificantDigits: 2} : {maximumFractionDigits: value < 10 ? 2 : 0});
const money = (value) => value.toLocaleString("en", {minimumFractionDigits: 2, maximumFractionDigits: 2});
const plural = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
// A total of chip-hours holds only those that are known, so it says how many runs it leaves out.
const butUnknown = ({unknown}) => (unknown ? `, not counting ${plural(unknown, "run")} for which they are unknown` : "");
const chipHoursOf = (total) => (total.hours == null ? `unknown chip-hours, in ${plural(total.runs, "run")}` : `${amount(total.hours)} chip-hours${butUnknown(total)}`);
const tag = (status, text = status) => status && el(`span.tag.${TONES[status] ?? ""}`, {}, text);
const nameOf = (entry) => entry.cell + (entry.training === "main" ? "" : ` · ${entry.training}`);
const joined = (parts, separator = " · ") => parts.filter(Boolean).flatMap((part, at) => (at ? [separator, part] : [part]));

// Our sentences put a command or a key between backticks.
const prose = (text) => text && text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? el("code", {}, part) : part));

// Ages go by the reader's clock, so a page that is no longer renewed does not look fresh.
const daysSince = (night) => Math.floor((Date.now() - Date.parse(night)) / DAY_MS);
function ageOf(night) {
  const days = daysSince(night);
  return days < 1 ? "today" : days === 1 ? "yesterday" : `${amount(days)} days ago`;
}
const age = (night) => el("time.soft", {dateTime: night, title: night}, ageOf(night));

const outsideLink = (href, text) => (/^https?:/.test(href ?? "") ? el("a", {href, rel: "noreferrer"}, text) : text);

function listOf(items, most, draw) {
  const list = (own) => el("ul", {}, own.map((item) => el("li", {}, draw(item))));
  const rest = items.length > most && el("details", {}, el("summary", {}, most ? `${items.length - most} more` : "List them"), list(items.slice(most)));
  return items.length ? [list(items.slice(0, most)), rest] : [];
}

// Adds its items a page at a time.
function paged(into, frame, items, draw, size = PAGE_ROWS) {
  const more = el("button.more", {onclick: () => addPage()?.querySelector("a")?.focus()});
  function addPage() {
    const nodes = items.slice(into.children.length, into.children.length + size).map(draw);
    into.append(...nodes);
    more.hidden = into.children.length >= items.length;
    more.textContent = `Show more (${amount(items.length - into.children.length)} left)`;
    return nodes[0];
  }
  addPage();
  return el("div", {}, frame, more);
}

function cards(items, draw, size) {
  const grid = el("div.grid");
  return paged(grid, grid, items, draw, size);
}

// On a narrow screen each row is stacked, and each value gets its heading beside it.
function table(headings, items, cellsOf, size) {
  const body = el("tbody");
  const head = el("thead", {}, el("tr", {}, headings.map((heading) => el("th", {scope: "col"}, heading))));
  const row = (item) => el("tr", {}, cellsOf(item).map((content, at) => {
    const cell = content?.tagName === "TD" ? content : el("td", {}, content);
    cell.dataset.heading = headings[at];
    return cell;
  }));
  return paged(body, el("div.card.scroll", {tabIndex: 0}, el("table.stacks", {}, head, body)), items, row, size);
}
