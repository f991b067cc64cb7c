// Keeps a served page current, also in a background tab, without disturbing its reader.

const main = document.querySelector("main");
let reading = ""; // the link of the job that is shown, which no other job may replace
let lastTitle = document.title;
let timer = null;
let latest = 0; // of the requests; an earlier one's answer is dropped
let pressed = Promise.resolve();

function address() {
  const url = new URL(location.origin + location.pathname + location.search); // fetch refuses a password in it
  reading = main.querySelector("[data-link]")?.dataset.link ?? reading;
  if (reading) url.searchParams.set("reading", reading);
  if (filters().some((input) => input.value.trim() && input.closest("[data-link]"))) url.searchParams.set("rows", "all");
  return url;
}

async function show(page) {
  const focused = document.activeElement;
  morph(main, page.querySelector("main"));
  morph(document.getElementById("clock"), page.getElementById("clock"));
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  lastTitle = page.title;
  drawArrows();
  await Promise.all(filters().map(filter));
}

function setOffline(offline) {
  document.getElementById("offline").hidden = !offline;
  document.title = offline ? `no answer · last seen: ${lastTitle}` : lastTitle;
}

// Does nothing on a saved page.
async function refreshNow() {
  if (!("served" in document.body.dataset)) return;
  const [own, began] = [++latest, performance.now()];
  clearTimeout(timer);
  let page = null;
  try {
    const response = await fetch(address(), { signal: AbortSignal.timeout(20000) });
    const answer = new DOMParser().parseFromString(await response.text(), "text/html");
    if (answer.querySelector("body[data-served]")) page = answer; // a proxy's error or login page is no answer
  } catch {
    page = null;
  }
  const spent = page ? performance.now() - began : 0;
  await pressed;
  if (own !== latest) return;
  timer = setTimeout(refreshNow, Math.min(Math.max(2000, 10 * spent), 30000)); // a large job's page is asked for less often
  const shown = page && show(page);
  setOffline(!page);
  await shown;
}

// Nothing moves between the press of a button and its release, which would lose the click. A long press is no click.
document.addEventListener("pointerdown", () => {
  pressed = new Promise((resolve) => {
    setTimeout(resolve, 3000);
    document.addEventListener("pointerup", () => setTimeout(resolve, 50), { once: true });
  });
});
// Another job is shown in place, so that the list keeps its filter and its scrolling.
document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-served] .jobs a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  refreshNow().then(() => main.querySelector(".story .verdict")?.scrollIntoView({ block: "nearest" }));
});
document.addEventListener("visibilitychange", () => document.hidden || refreshNow());
addEventListener("popstate", refreshNow);
timer = setTimeout(refreshNow, 2000);
