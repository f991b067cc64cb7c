"use strict";
// Filters the tables, and refreshes a served page without disturbing its reader.

const main = document.querySelector("main");
const received = new Map(Array.from(main.children, (part) => [part.id, part.outerHTML]));
const chosen = new Map(); // id: whether the reader opened it

function filter(input) {
  // A number matches only that number: 1 should not find rank 12.
  const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  const tests = words.map((word) => (/^\d+$/.test(word) ? (cell) => cell.split(/\D+/).includes(word) : (cell) => cell.includes(word)));
  for (const row of input.parentElement.querySelectorAll("tbody tr")) {
    const cells = Array.from(row.cells, (cell) => cell.textContent.toLowerCase());
    row.hidden = !tests.every((test) => cells.some(test));
  }
}

function within(part, selector) {
  return [part, ...part.querySelectorAll(selector)].filter((element) => element.matches(selector));
}

function replace(old, fresh) {
  const focused = document.activeElement;
  const scrolled = within(old, "[data-scrolls]").map((box) => [box.id, box.scrollLeft, box.scrollTop]);
  const hadFocus = old.contains(focused);
  for (const details of within(fresh, "details")) details.open = chosen.get(details.id) ?? details.open;
  for (const input of within(old, "input[id]")) fresh.querySelector(`#${input.id}`)?.replaceWith(input);
  old.replaceWith(fresh);
  within(fresh, "input[type=search]").forEach(filter);
  for (const [id, left, top] of scrolled) document.getElementById(id)?.scrollTo(left, top);
  if (hadFocus) focused.focus({ preventScroll: true });
}

function show(page) {
  const parts = Array.from(page.querySelector("main").children);
  const selection = getSelection();
  for (const old of Array.from(main.children)) if (!parts.some((part) => part.id === old.id)) old.remove();
  parts.forEach((fresh, index) => {
    const [old, markup] = [document.getElementById(fresh.id), fresh.outerHTML];
    if (old && !selection.isCollapsed && selection.containsNode(old, true)) return; // being copied
    if (!old) main.insertBefore(fresh, main.children[index] ?? null);
    else if (markup !== received.get(fresh.id)) replace(old, fresh);
    received.set(fresh.id, markup);
  });
  document.title = page.title;
  document.getElementById("clock").textContent = page.getElementById("clock").textContent;
}

async function refresh() {
  let spent = 0;
  if (!document.hidden) {
    try {
      const began = performance.now();
      // Without any password in the address, which fetch refuses.
      const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(20000) });
      if (!response.ok) throw new Error(response.statusText);
      show(new DOMParser().parseFromString(await response.text(), "text/html"));
      spent = performance.now() - began;
      document.getElementById("offline").hidden = true;
    } catch {
      document.getElementById("offline").hidden = false;
    }
  }
  setTimeout(refresh, Math.min(Math.max(2000, 10 * spent), 30000)); // a large job's page is asked for less often
}

main.addEventListener("input", ({ target }) => target.type === "search" && filter(target));
main.addEventListener("click", ({ target }) => {
  const details = target.closest("summary")?.parentElement;
  if (details) chosen.set(details.id, !details.open);
});
if ("served" in document.body.dataset) setTimeout(refresh, 2000);
