// Changes the page into a newer one, node by node. A node that stays keeps its focus, selection and scrolling.

const toggled = new WeakSet(); // the <details> that the reader has opened or closed

// What is marked data-local belongs to the script, and the server knows nothing of it.
const served = (parent) => Array.from(parent.childNodes).filter((node) => !node.hasAttribute?.("data-local"));
const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return morphText(old, fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name) || (name === "open" && toggled.has(old))) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, served(fresh));
}

function morphChildren(parent, children) {
  const unused = new Map();
  for (const node of served(parent).reverse()) {
    if (!unused.has(keyOf(node))) unused.set(keyOf(node), []);
    unused.get(keyOf(node)).push(node);
  }
  const pairs = children.map((fresh) => [unused.get(keyOf(fresh))?.pop(), fresh]);
  for (const nodes of unused.values()) nodes.forEach((node) => node.remove());
  const kept = served(parent);
  const placed = new Set();
  let next = 0;
  for (const [old, fresh] of pairs) {
    while (placed.has(kept[next])) next++;
    if (old) morph(old, fresh);
    // Moving an element would end what the reader does in it, so the white space around it gives way instead.
    while (old?.nodeType === Node.ELEMENT_NODE && kept[next] !== old && (placed.has(kept[next]) || kept[next].nodeType !== Node.ELEMENT_NODE)) next++;
    if (!old || old !== kept[next]) parent.insertBefore(old ?? fresh, kept[next] ?? null);
    placed.add(old ?? fresh);
  }
}

// Only the part that differs, so that a selection survives a change of "16 s" to "18 s" further on.
function morphText(node, text) {
  const old = node.data;
  if (old === text) return;
  const most = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === text[start]) start++;
  while (end < most - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

document.addEventListener("click", ({ target }) => {
  const details = target.closest("summary")?.parentElement;
  if (details) toggled.add(details);
});
