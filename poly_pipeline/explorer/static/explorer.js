// Draws the charts, and keeps the page current without losing the reader's place.
const POLL_EVERY = 2000;
const dark = matchMedia("(prefers-color-scheme: dark)");
const served = new WeakMap(); // each part's HTML as it came, since drawing and typing change it
const byFinger = matchMedia("(pointer: coarse), (max-width: 800px)");
const hiddenLines = new Set(); // each as its section's id and its name
let newest = 0; // of the requests for a page

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const parts = (page) => [...page.querySelectorAll("nav, main > *")];
// On a form, the property `id` would give its input of that name.
const idOf = (element) => element.getAttribute("id");
const lineKey = (inside, name) => `${idOf(inside.closest("section"))} ${name}`;
// Plotly reads some HTML tags in a label, and a formula between dollar signs.
const asLabel = (text) => text.slice(0, 60).replace(/[&<>$]/g, (letter) => `&#${letter.charCodeAt(0)};`);

function areasOfGains(times, values) {
  const x = [], y = [];
  const moments = times.map((time) => Date.parse(`${time.replace(" ", "T")}Z`));
  values.forEach((value, place) => {
    const before = values[place - 1];
    if (before * value < 0) {
      const crossing = moments[place - 1] + ((moments[place] - moments[place - 1]) * before) / (before - value);
      x.push(new Date(crossing).toISOString().slice(0, 19));
      y.push(0);
    }
    x.push(times[place]);
    y.push(value);
  });
  return [[Math.max, "up"], [Math.min, "down"]].map(([side, tone]) => (
    { x, y: y.map((value) => side(value, 0)), mode: "none", fill: "tozeroy", fillcolor: `${colour(tone)}40`, hoverinfo: "skip" }
  ));
}

function traces({ kind, times, series, pale }, isShown) {
  const lines = series.map(({ name, values, colour: own }) => {
    const trace = { x: times, y: kind === "prices" ? values.map((price) => price && 100 * price) : values, name: asLabel(name), visible: isShown(name) };
    if (kind === "bars") {
      const pattern = { shape: pale.map((is) => (is ? "/" : "")), bgcolor: colour("page"), fgcolor: own };
      return { ...trace, type: "bar", width: 0.8 * 864e5, marker: { color: own, pattern }, text: pale.map((is) => (is ? "part of the day" : "")), textposition: "none" };
    }
    const line = { width: 1.8, color: kind === "gains" ? colour("text") : own, shape: kind === "prices" ? "hv" : "linear" };
    return { ...trace, mode: times.length < 3 ? "lines+markers" : "lines", line, cliponaxis: false };
  });
  return kind === "gains" ? [...areasOfGains(times, series[0].values), ...lines] : lines;
}

function draw(element) {
  const chart = JSON.parse(element.dataset.chart);
  const axis = { gridcolor: colour("faint"), zerolinecolor: colour("line"), automargin: true, ticklabelstandoff: 5 };
  const unit = chart.kind === "prices" ? { ticksuffix: "¢", hoverformat: ".1f" } : { tickformat: "$,~f", hoverformat: "$,.2f" };
  // Plotly would put hours between a few days.
  const days = chart.times[0].length === 10 && chart.times.length < 8 ? { tickvals: chart.times, tickformat: "%b %-d" } : {};
  const layout = {
    margin: { l: 0, r: 10, t: 10, b: 0 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("muted"), family: getComputedStyle(document.body).fontFamily },
    hoverlabel: { bgcolor: colour("page"), font: { color: colour("text") } },
    hovermode: "x unified",
    dragmode: byFinger.matches ? false : "zoom", // a swipe must scroll the page
    showlegend: false,
    shapes: Object.entries(chart.milestones).map(([text, time]) => ({
      type: "line", x0: time, x1: time, yref: "paper", y0: 0, y1: 1,
      line: { width: 1.2, dash: "dot", color: colour(text === "disputed" ? "down" : "muted") },
    })),
    annotations: Object.entries(chart.milestones).map(([text, time], place) => ({
      text, x: time, xanchor: "right", yref: "paper", y: 0.5 - 0.1 * place, showarrow: false, bgcolor: colour("page"),
      font: { size: 11, color: colour(text === "disputed" ? "down" : "muted") },
    })),
    uirevision: location.pathname + new URLSearchParams(location.search).getAll("start") + new URLSearchParams(location.search).getAll("end"),
    xaxis: { ...axis, ...days, type: "date", showgrid: false },
    yaxis: { ...axis, ...unit, rangemode: "tozero" },
  };
  const isShown = (name) => !hiddenLines.has(lineKey(element, name));
  element.closest("section").querySelectorAll(".legend button").forEach((button) => { button.ariaPressed = isShown(button.value); });
  Plotly.react(element, traces(chart, isShown), layout, { responsive: true, displayModeBar: false });
}

const drawAll = () => document.querySelectorAll(".chart").forEach(draw);

function replacePart(old, part) {
  const [oldChart, chart] = [old, part].map((each) => each.querySelector(".chart"));
  if (oldChart && chart) {
    oldChart.dataset.chart = chart.dataset.chart; // it keeps its zoom
    chart.replaceWith(oldChart);
  } else if (oldChart) {
    Plotly.purge(oldChart);
  }
  const [oldFolds, folds] = [old, part].map((each) => [each, ...each.querySelectorAll("details")]);
  folds.forEach((fold, place) => { if (oldFolds[place]?.open) fold.open = true; });
  const scrolled = old.querySelector(".rows")?.scrollLeft;
  old.replaceWith(part);
  part.querySelector(".rows")?.scrollTo({ left: scrolled });
}

function isBeingEdited(field) {
  if (field.matches(":focus")) return true;
  const asItCame = field.options ? (field.querySelector("[selected]")?.value ?? "") : field.defaultValue;
  return field.value !== asItCame;
}

function show(page, { keepsTyping }) {
  const main = document.querySelector("main");
  const [coming, top] = [parts(page), scrollY];
  parts(document).filter((old) => !coming.some((part) => idOf(part) === idOf(old))).forEach((old) => old.remove());
  let before = null;
  for (const part of coming) {
    const old = document.getElementById(idOf(part));
    const isInUse = keepsTyping && [...(old?.querySelectorAll("input, select") ?? [])].some(isBeingEdited);
    served.set(part, part.outerHTML);
    if (!old) before ? before.after(part) : main.prepend(part);
    else if (served.get(old) !== served.get(part) && !isInUse) replacePart(old, part);
    else if (!keepsTyping && old.matches("form")) old.reset(); // its dates must be those of the figures
    before = part.matches("nav") ? null : document.getElementById(idOf(part));
  }
  document.title = page.title;
  document.body.dataset.version = page.body.dataset.version;
  drawAll();
  scrollTo({ top });
}

async function load(url, options = {}) {
  const own = ++newest;
  const reply = await fetch(url);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (own !== newest || !reply.ok) return;
  history[options.isNew ? "pushState" : "replaceState"](null, "", reply.url);
  show(page, options);
}

async function go(url, isNew = true) {
  document.body.classList.add("loading");
  try {
    await load(url, { isNew });
  } finally {
    document.body.classList.remove("loading");
  }
}

async function follow() {
  const began = Date.now();
  try {
    const isIdle = () => !document.hidden && !document.body.classList.contains("loading");
    if (isIdle() && (await (await fetch("/version")).text()) !== document.body.dataset.version && isIdle()) {
      await load(location.href, { keepsTyping: true });
    }
    document.body.classList.remove("cut-off");
  } catch {
    document.body.classList.add("cut-off");
  }
  // A page that is slow to make leaves the machine to the sync for most of the time.
  setTimeout(follow, Math.max(POLL_EVERY, 3 * (Date.now() - began)));
}

function applyFilters(form) {
  const given = new URLSearchParams([...new FormData(form)].filter(([, value]) => value.trim()));
  if (given.has("start")) given.set("start", given.getAll("start").at(-1)); // a picked date replaces a start such as 1d
  go(`${form.action}?${given}`);
}

function toggleLine(button) {
  const key = lineKey(button, button.value);
  if (!hiddenLines.delete(key)) hiddenLines.add(key);
  draw(button.closest("section").querySelector(".chart"));
}

addEventListener("click", (event) => {
  const legendEntry = event.target.closest(".legend button");
  if (legendEntry) toggleLine(legendEntry);
  const link = event.target.closest("#filters a, th a, .aside a:not([download])");
  if (link && !event.metaKey && !event.ctrlKey && !event.shiftKey) {
    event.preventDefault();
    go(link.href, Boolean(link.closest("#filters")));
  }
});
addEventListener("submit", (event) => {
  if (event.target.matches("#filters")) {
    event.preventDefault();
    applyFilters(event.target);
  }
});
addEventListener("popstate", () => go(location.href, false));
[dark, byFinger].forEach((query) => query.addEventListener("change", drawAll));

parts(document).forEach((part) => served.set(part, part.outerHTML));
drawAll();
setTimeout(follow, POLL_EVERY);
