// Fetches the manager's status every few seconds, and shows it.
import { Table, byName, counted, duration, element, figure, moment, size } from "./parts.js";
import { HOLDERS, bar, drawColumns, drawMap, sum } from "./pictures.js";

const REFRESH_MS = 5000;
const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const field = (title, name, kind, show) => ({ title, value: (row) => row[name], kind, show });

const nodeTable = new Table($("nodes"), "nodes", [
  field("Node", "name", "text"),
  { title: "Cores", value: (node) => sum(node.cores), show: (_, node) => bar(node.cores) },
  ...HOLDERS.map(([, title], i) => ({ title, value: (node) => node.cores[i], kind: "number" })),
  field("Memory", "memory", "number", size),
  field("Idle memory", "idle_memory", "number", size),
  field("State", "state"),
  field("Reason", "reason", "text"),
]);
const whose = [field("Lease", "id", "text"), field("User", "user", "text"),
  field("Account", "account", "text"), field("Code", "code", "text")];
const leaseTable = new Table($("leases"), "leases", [
  ...whose,
  field("Workers", "workers", "number"),
  field("Cores", "cores", "number"),
  field("Memory", "memory", "number", size),
  field("Time left", "seconds_left", "number", duration),
  { title: "Nodes", kind: "text", value: ({ nodes, node_count: count }) =>
    nodes.join(", ") + (count > nodes.length ? ` and ${figure(count - nodes.length)} more` : "") },
]);
const pausedTable = new Table($("paused"), "leases with paused workers", [
  ...whose,
  field("Paused", "paused_workers", "number"),
  field("Running", "workers", "number"),
  field("Why", "reason", "text"),
]);
const queueTable = new Table($("queue"), "waiting leases", [
  ...whose,
  field("Waits for", "waiting_workers", "number", (count) => counted(count, "worker")),
  field("Has", "workers", "number"),
  field("Why", "reason", "text"),
]);
const lastTime = field("Last time", "time", "", moment);
const incidentTable = new Table($("incidents"), "reclaims or failures since the manager started", [
  lastTime,
  { title: "What", value: (row) => row.kind.replaceAll("_", " ") },
  field("Times", "count", "number"),
  field("Node", "node", "text"),
  field("Lease", "lease", "text"),
  field("User", "user", "text"),
  field("Detail", "detail", "text"),
], lastTime);

let status = null;
let nodeAt = () => undefined;

function showTiles() {
  const cores = HOLDERS.map((_, i) => sum(status.nodes.map((node) => node.cores[i])));
  const count = (...states) => status.nodes.filter((node) => states.includes(node.state)).length;
  const today = status.hours.filter((hour) => hour.start > status.now - 86400);
  const total = (name) => sum(today.map((hour) => hour[name]));
  const tiles = [
    ["Nodes", status.nodes.length, `${figure(count("closed", "drained", "absent"))} closed, drained or absent`],
    ["Idle cores", cores[2], `of ${figure(sum(cores))}`],
    ["Leased cores", cores[1], `in ${counted(status.leases.count, "lease")}`],
    ["Waiting leases", status.queue.count, `for ${counted(status.queue.sum, "worker")}`],
    ["Core-hours in 24 h", total("held"), `${figure(status.ever.held)} in all`],
    ["Failures in 24 h", total("failures"), `and ${counted(total("reclaims"), "reclaim")}`],
  ];
  $("tiles").replaceChildren(...tiles.map(([title, number, note]) =>
    element("div", {}, title, element("b", {}, figure(number)), element("small", {}, note))));
  $("legend").replaceChildren(...HOLDERS.map(([className, title], i) =>
    element("span", {}, element("i", { className }), `${title}: ${figure(cores[i])}`)));
}

function showCharts() {
  const hours = Number($("span").value);
  const each = { 48: 1, 168: 3, 720: 12 }[hours];
  const first = (Math.floor(status.now / 3600) + 1 - hours) * 3600;
  const periods = Array.from({ length: hours / each }, (_, i) =>
    ({ start: first + i * each * 3600, held: 0, in_functions: 0, reclaims: 0, failures: 0 }));
  for (const hour of status.hours) {
    const period = periods[Math.floor((hour.start - first) / 3600 / each)];
    if (period) for (const name of ["held", "in_functions", "reclaims", "failures"]) period[name] += hour[name];
  }
  const columns = (describe) => periods.map((period) => {
    const label = new Date(period.start * 1000)
      .toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
    const [text, ...parts] = describe(period);
    return { label, parts, hint: `${counted(each, "hour")} from ${label}: ${text}` };
  });
  drawColumns($("harvest"), columns(({ held, in_functions: working }) => [
    `${figure(held)} core-hours leased, ${figure(working)} in functions`,
    ["working", Math.min(working, held)], ["holding", Math.max(0, held - working)]]), 200, 0.002);
  drawColumns($("mishaps"), columns(({ reclaims, failures }) => [
    `${counted(reclaims, "reclaim")}, ${counted(failures, "failure")}`,
    ["failed", failures], ["slurm", reclaims]]), 110, 2);
}

function show() {
  if (!status) return;
  main.hidden = false;
  const viewer = status.user ? `as ${status.user}${status.is_operator ? ", an operator" : ""}` : "as a guest";
  $("byline").textContent = `${status.release} \u00b7 ${viewer} \u00b7 ${moment(status.now)}`;
  showTiles();
  nodeAt = drawMap($("map"), status.nodes);
  nodeTable.update(status.nodes);
  leaseTable.update(status.leases.rows, status.leases.count);
  pausedTable.update(status.paused.rows, status.paused.count);
  queueTable.update(status.queue.rows, status.queue.count);
  incidentTable.update(status.incidents);
  showCharts();
}

const warn = (warnings) => $("warnings").replaceChildren(...warnings.map((text) => element("p", {}, text)));

async function refresh() {
  // Out of the address bar, where anybody behind the reader would see it.
  if (location.hash.startsWith("#fallow-page-")) {
    sessionStorage.setItem("token", location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
  }
  try {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
    const answer = await fetch("status.json", { headers, signal: AbortSignal.timeout(4 * REFRESH_MS) });
    if (answer.status === 401) {
      status = null;
      main.hidden = true;
      $("byline").textContent = "";
      return warn(["This page needs a link that has not expired. Run \u201cfallow page\u201d on the cluster for one."]);
    }
    if (!answer.ok) throw new Error((await answer.text()).trim());
    status = await answer.json();
  } catch (error) {
    main.className = "stale";
    return warn([`The manager does not answer (${error.message}).${status ? ` This is as of ${moment(status.now)}.` : ""}`]);
  }
  status.nodes.sort((a, b) => byName(a.name, b.name));
  main.className = "";
  warn(status.warnings);
  show();
}

$("map").onmousemove = (event) => {
  const node = nodeAt(event);
  const cores = node?.cores.map((count, i) => `${HOLDERS[i][1]}: ${count}`);
  $("pointed").textContent = node ? [node.name, ...cores, node.reason || node.state].join(" \u00b7 ") : "";
};
$("map").onclick = (event) => {
  nodeTable.filter.value = nodeAt(event)?.name ?? "";
  nodeTable.turnTo(0);
};
$("span").onchange = show;
window.onresize = show;
window.onhashchange = refresh;

for (;;) {
  if (!document.hidden || !status) await refresh();
  await new Promise((wake) => setTimeout(wake, REFRESH_MS));
}
