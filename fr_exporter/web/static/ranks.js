// Looks up a rank without leaving the page, so that nothing closes.

async function askTheExporter(story, text) {
  history.pushState(null, "", text ? story.dataset.rankLink + encodeURIComponent(text) : story.dataset.link);
  story.querySelector("[name=rank]").value = text;
  await refreshNow();
  document.getElementById("found")?.scrollIntoView({ block: "nearest" });
}

// A saved page has nobody to ask, but it has every rank's row.
async function findTheRow(story, text) {
  const exists = /^\d+$/.test(text) && Number(text) < Number(story.dataset.size);
  const answer = local(story.querySelector(".verdict"), "p", "no-such");
  answer.textContent = exists || !text ? "" : `No such rank: ${text}. ${story.dataset.range}`;
  const members = story.querySelector("details[id^=members]");
  if (!exists || !members) return;
  const input = members.querySelector("input");
  toggled.add(members);
  [members.open, input.value] = [true, text];
  await filter(input);
  members.scrollIntoView({ block: "nearest" });
}

function lookUp(event, text) {
  const story = event.target.closest(".story");
  event.preventDefault();
  (story.dataset.link ? askTheExporter : findTheRow)(story, text.trim().replace(/^rank\s*/i, ""));
}

document.addEventListener("submit", (event) => event.target.rank && lookUp(event, event.target.rank.value));
document.addEventListener("click", (event) => {
  const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey; // in a new tab or window
  if (event.target.matches("a.rank") && !elsewhere) lookUp(event, event.target.textContent);
});
