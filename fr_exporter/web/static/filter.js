// Filters a table or the list of jobs. A long table's further rows come packed, and are made only when they match.

const MOST_FOUND = 256;
const unpacked = new WeakMap();
const filters = () => Array.from(document.querySelectorAll("input[type=search]"));

function local(parent, tag, className) {
  let element = parent.querySelector(`:scope > .${className}`);
  if (!element) {
    element = parent.appendChild(Object.assign(document.createElement(tag), { className }));
    element.dataset.local = "";
  }
  return element;
}

function furtherRows(table) {
  const packed = table?.dataset.rest;
  if (!packed) return [];
  if (unpacked.get(table)?.packed !== packed) {
    const bytes = new Blob([Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0))]);
    unpacked.set(table, { packed, rows: new Response(bytes.stream().pipeThrough(new DecompressionStream("gzip"))).json() });
  }
  return unpacked.get(table).rows;
}

function inRanges(text, number) {
  return Array.from(text.matchAll(/(\d+)-(\d+)(?: every (\d+))?/g)).some(
    ([, first, last, stride]) => first <= number && number <= last && (number - first) % (stride ?? 1) === 0,
  );
}

// A number matches only that number, so that 1 does not find rank 12. Alone, in a table of ranks, it is a rank.
function matcher(text, columns) {
  const rank = columns[0] === "rank" && text.match(/^(?:rank )?0*(\d+)$/);
  if (rank) return (cells) => cells[0] === rank[1];
  const tests = text.split(/\s+/).map((word) => {
    if (!/^\d+$/.test(word)) return (cell) => cell.toLowerCase().includes(word);
    return (cell, index) => cell.split(/\D+/).includes(word) || (columns[index] === "members" && inRanges(cell, Number(word)));
  });
  return (cells) => tests.every((test) => cells.some(test));
}

function makeRow([className, ...cells], columns, story) {
  const row = Object.assign(document.createElement("tr"), { className });
  for (const text of cells) row.insertCell().append(text);
  if (columns[0] === "rank") {
    const link = { className: "rank", href: story.dataset.rankLink + cells[0], textContent: cells[0] };
    row.cells[0].replaceChildren(Object.assign(document.createElement("a"), link));
  }
  return row;
}

async function filter(input) {
  const table = input.parentElement.querySelector("table");
  const further = input.value.trim() ? await furtherRows(table) : [];
  const text = input.value.trim().toLowerCase();
  const columns = Array.from(table?.tHead.rows[0].cells ?? [], (cell) => cell.textContent);
  const matches = matcher(text, columns);
  const rows = Array.from(table ? table.tBodies[0].rows : input.parentElement.querySelectorAll(".jobs a"));
  for (const row of rows) row.hidden = !matches(Array.from(row.children, (cell) => cell.textContent));
  const found = text ? further.filter((row) => matches(row.slice(1))) : [];
  if (table) {
    const made = found.slice(0, MOST_FOUND).map((row) => makeRow(row, columns, table.closest(".story")));
    morphChildren(local(table, "tbody", "further"), made);
  }
  const count = rows.filter((row) => !row.hidden).length + found.length;
  const left = found.length > MOST_FOUND ? `, and the last ${found.length - MOST_FOUND} are left out` : "";
  const awaited = table?.dataset.rest === "" && table.closest("[data-link]");
  const outcome = awaited ? "Searching…" : count ? `${count} found${left}.` : "Nothing matches.";
  local(input.parentElement, "p", "matches").textContent = text && outcome;
  if (text && awaited) refreshNow();
}

document.addEventListener("input", ({ target }) => target.type === "search" && filter(target));
