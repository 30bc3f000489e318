// The map of nodes, and the charts.
import { element, figure } from "./parts.js";

// In the order of a node's `cores`.
export const HOLDERS = [["slurm", "Held by Slurm"], ["leased", "Leased"], ["idle", "Idle"], ["withheld", "Not lent"]];

export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

export function bar(cores) {
  return element("span", { className: "bar" }, ...cores.map((count, i) => {
    const part = element("span", { className: HOLDERS[i][0] });
    part.style.flexGrow = count;
    return part;
  }));
}

// A square for each node, filled from the bottom by who has its cores. Returns a function that
// gives the node under a mouse event.
export function drawMap(canvas, nodes) {
  const width = canvas.clientWidth;
  const side = Math.max(6, Math.min(40, Math.floor(Math.sqrt((width * 420) / Math.max(nodes.length, 1)))));
  const across = Math.max(1, Math.floor(width / side));
  const height = Math.ceil(nodes.length / across) * side;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.height = `${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const inner = side - (side > 12 ? 3 : 1);
  HOLDERS.forEach(([name], holder) => {
    pen.fillStyle = getComputedStyle(canvas).getPropertyValue(`--${name}`);
    nodes.forEach(({ cores }, i) => {
      const scale = inner / Math.max(sum(cores), 1);
      const top = Math.floor(i / across) * side + inner - sum(cores.slice(0, holder + 1)) * scale;
      pen.fillRect((i % across) * side, top, inner, cores[holder] * scale);
    });
  });
  return ({ offsetX, offsetY }) => {
    const column = Math.floor(offsetX / side);
    return column < across ? nodes[Math.floor(offsetY / side) * across + column] : undefined;
  };
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The least of 2, 4, 10, 20, 40, 100 and so on that is no less than `most`; its half is round too.
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return [1, 2, 4, 10].map((step) => step * power).find((top) => top >= most);
}

// Stacked columns. Each has a `label`, a `hint`, and `parts` as [class, amount].
export function drawColumns(place, columns, height, least) {
  const [width, left, top, bottom] = [place.clientWidth, 64, 8, height - 22];
  const most = ceiling(Math.max(least, ...columns.map(({ parts }) => sum(parts.map((part) => part[1])))));
  const level = (amount) => bottom - (amount / most) * (bottom - top);
  const chart = shape("svg", { height, role: "img" });
  for (const amount of [0, most / 2, most]) {
    chart.append(shape("line", { x1: left, x2: width, y1: level(amount), y2: level(amount) }),
      shape("text", { x: left - 6, y: level(amount) + 4, "text-anchor": "end" }, figure(amount)));
  }
  const step = (width - left) / columns.length;
  const labelEvery = Math.ceil(130 / step);
  columns.forEach(({ label, hint, parts }, i) => {
    const x = left + i * step;
    const column = shape("g", {}, shape("title", {}, hint));
    let below = 0;
    for (const [kind, amount] of parts) {
      const y = level(below + amount);
      column.append(shape("rect", { class: kind, x, y, width: step * 0.85, height: level(below) - y }));
      below += amount;
    }
    chart.append(column);
    if (i % labelEvery === 0 && x + 90 < width) chart.append(shape("text", { x, y: height - 6 }, label));
  });
  place.replaceChildren(chart);
}
