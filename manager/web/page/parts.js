// Elements, figures and tables. Text only ever enters the page as a text node.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const wholes = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fractions = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const figure = (number) => (number < 100 ? fractions : wholes).format(number);
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${figure(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${figure(seconds / 3600)} h`;
}

export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

// n2 comes before n10.
export const byName = new Intl.Collator("en", { numeric: true }).compare;

const ROWS_SHOWN = 15;

// Shows a page of its rows, which can be filtered and sorted. A column has a `title` and a `value`
// of a row; `show` may draw that, and `kind` is "number" or "text" for what may be long.
export class Table {
  constructor(place, noun, columns, sorted = null) {
    Object.assign(this, { noun, columns, sorted, rows: [], first: 0, descending: Boolean(sorted) });
    this.filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter the ${noun}` });
    this.filter.oninput = () => this.turnTo(0);
    this.back = element("button", { onclick: () => this.turnTo(this.first - ROWS_SHOWN) }, "Previous");
    this.on = element("button", { onclick: () => this.turnTo(this.first + ROWS_SHOWN) }, "Next");
    this.count = element("span", { className: "quiet count" });
    this.heads = columns.map((column) =>
      element("th", { className: column.kind ?? "", scope: "col" },
        element("button", { onclick: () => this.sortBy(column) }, column.title)));
    this.body = element("tbody");
    this.table = element("table", {}, element("thead", {}, element("tr", {}, ...this.heads)), this.body);
    place.append(element("p", { className: "controls" }, this.filter, this.back, this.on, this.count),
      element("div", { className: "scroll" }, this.table));
  }

  // `total` also counts the rows that were not sent.
  update(rows, total = rows.length) {
    Object.assign(this, { rows, total });
    this.turnTo(this.first);
  }

  sortBy(column) {
    this.descending = this.sorted === column ? !this.descending : column.kind === "number";
    this.sorted = column;
    this.turnTo(0);
  }

  matching() {
    const wanted = this.filter.value.trim().toLowerCase();
    const has = (value) => typeof value === "string" && value.toLowerCase().includes(wanted);
    const rows = this.rows.filter((row) => !wanted || this.columns.some(({ value }) => has(value(row))));
    if (!this.sorted) return rows;
    const { value } = this.sorted;
    const compare = (a, b) => (typeof a === "string" ? byName(a, b) : a - b);
    return rows.sort((a, b) => compare(value(a), value(b)) * (this.descending ? -1 : 1));
  }

  turnTo(first) {
    const rows = this.matching();
    this.first = Math.max(0, Math.min(first, Math.floor((rows.length - 1) / ROWS_SHOWN) * ROWS_SHOWN));
    const shown = rows.slice(this.first, this.first + ROWS_SHOWN);
    const cell = (row, { value, show, kind }) => {
      const draw = show ?? (kind === "number" ? figure : String);
      return element("td", { className: kind ?? "" }, draw(value(row), row));
    };
    const lines = shown.map((row) => element("tr", {}, ...this.columns.map((column) => cell(row, column))));
    // Rows that stay keep a reader's selection.
    lines.forEach((line, i) => {
      const old = this.body.children[i];
      if (!old) this.body.append(line);
      else if (!old.isEqualNode(line)) old.replaceWith(line);
    });
    while (this.body.children.length > lines.length) this.body.lastChild.remove();

    this.columns.forEach((column, i) => {
      const order = this.descending ? "descending" : "ascending";
      this.heads[i].setAttribute("aria-sort", column === this.sorted ? order : "none");
    });
    this.table.hidden = shown.length === 0;
    this.filter.hidden = this.rows.length === 0 && !this.filter.value;
    this.back.hidden = this.on.hidden = rows.length <= ROWS_SHOWN;
    this.back.disabled = this.first === 0;
    this.on.disabled = this.first + ROWS_SHOWN >= rows.length;
    const unsent = this.total - this.rows.length;
    this.count.textContent =
      (shown.length ? `${figure(this.first + 1)}\u2013${figure(this.first + shown.length)} of ${figure(rows.length)}`
        : `No ${this.noun}${this.filter.value || unsent ? " to show" : ""}`) +
      (unsent ? `; ${figure(unsent)} more not listed here` : "");
  }
}
