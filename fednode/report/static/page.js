// Shows the state, which a report carries and a dashboard's server sends.

const MOST_INCIDENTS = 100;
const QUIET_SECONDS = 15;
const FIGURES_ABOVE_GRID = 3;

const carried = JSON.parse(byId("state").textContent);
const state = { runs: [], cards: [], empty: "Loading", ...carried };
let chosen = null;

function chosenIndex() {
  return carried ? (chosen ?? 0) : Math.max(0, state.runs.map((run) => run.name).indexOf(chosen));
}

function showRun() {
  const run = state.runs[chosenIndex()];
  const cutOff = state.lost && !["finished", "failed", "interrupted"].includes(run?.status);
  const lostText = "Disconnected: the dashboard's server has stopped. This is the last that it sent.";
  writeOrHide(byId("problem"), cutOff ? lostText : state.problem);
  writeOrHide(byId("empty"), run ? "" : state.empty);
  byId("run").hidden = !run;
  if (!run) return;
  const status = cutOff || state.problem?.startsWith("Lost") ? "disconnected" : run.status;
  painter.live = status === "running";
  if (!carried) document.title = `${run.name}: ${status}`;
  writeOrHide(byId("name"), state.runs.length > 1 ? "" : run.name);
  byId("choice").hidden = state.runs.length < 2;
  fill(byId("choice"), state.runs.map((one) => one.name), (name) => make("option", {}, name));
  byId("choice").selectedIndex = chosenIndex();
  write(byId("status"), status);
  byId("status").className = status;
  write(byId("about"), run.about);
  showWaiting();
  writeOrHide(byId("error"), run.error);
  const omitted = state.omitted ? [`${state.omitted} more runs are in the table and curves only.`] : [];
  writeOrHide(byId("remarks"), [...run.remarks, ...omitted].join(" "));
  fill(byId("tiles"), run.tiles, ([name, value, detail]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, value, make("small", {}, detail))),
  );
  grid.show(run);
  showIncidents(run);
}

function showWaiting() {
  const run = state.runs[chosenIndex()];
  const quiet = Date.now() / 1000 - state.changedAt;
  const silence = quiet > QUIET_SECONDS ? `No news for ${Math.floor(quiet)} s` : "";
  write(byId("waiting"), painter.live && run ? [run.waiting, silence].filter(Boolean).join(". ") : "");
}

function showIncidents({ incidents, incidentCount, grid: { colours } }) {
  const search = byId("search").value.trim();
  const shown = incidents.filter(([, node]) => node.includes(search)).slice(0, MOST_INCIDENTS);
  const some = shown.length < incidentCount ? `${shown.length} of ` : "";
  write(byId("incident-count"), incidentCount ? `${some}${incidentCount.toLocaleString("en")}, newest first.` : "None.");
  fill(byId("incidents"), shown, ([round, node, mark, text]) =>
    make("li", {}, swatch(colours[mark]), make("small", {}, `round ${round}`), make("b", {}, node && `node ${node} `), text),
  );
}

function showRunFigures() {
  const figures = state.cards[chosenIndex()] ?? [];
  const leading = ["accuracy", "loss", "topology", "nodes", "train-loss"]
    .filter((name) => figures.some((figure) => figure.name === name))
    .slice(0, FIGURES_ABOVE_GRID);
  const leads = (figure) => leading.includes(figure.name.replace(/-(time|bytes)$/, ""));
  showFigures(byId("figures"), figures.filter(leads));
  showFigures(byId("more-figures"), figures.filter((figure) => !leads(figure)));
}

function showComparison({ rows, caption, cards }) {
  byId("comparison").hidden = false;
  write(byId("comparison-title"), state.title);
  fill(byId("table"), rows, (row, line) => make("tr", {}, ...row.map((cell) => make(line ? "td" : "th", {}, cell))));
  write(byId("caption"), caption);
  showFigures(byId("comparison-figures"), cards);
}

function listen() {
  const source = new EventSource("events");
  source.onmessage = ({ data }) => {
    const news = JSON.parse(data);
    Object.assign(state, news, { lost: Boolean(news.closed) });
    if (news.runs) state.changedAt = Date.now() / 1000;
    if (news.closed) source.close();
    if (!news.cards) showRun();
    if (!news.runs) showRunFigures();
  };
  source.onerror = () => {
    state.lost = true;
    showRun();
  };
  setInterval(showWaiting, 1000);
  document.addEventListener("visibilitychange", showRunFigures);
}

byId("choice").onchange = ({ target }) => {
  chosen = carried ? target.selectedIndex : state.runs[target.selectedIndex].name;
  showRun();
  showRunFigures();
  painter.wake();
};
byId("search").oninput = byId("troubled").onchange = window.onresize = showRun;

if (state.comparison) showComparison(state.comparison);
showRun();
showRunFigures();
if (!carried) listen();
