// Draws the arrows of "Who waits on whom" between its boxes, wherever the page's width has put them.

const GAP = 3; // between an arrow's tip and its box

function box(node) {
  const [left, top] = [node.offsetLeft, node.offsetTop];
  return { left, right: left + node.offsetWidth, top, middle: top + node.offsetHeight / 2 };
}

function arrow(from, to, lane) {
  const tip = (x, y, way) => `M${x + 7 * way} ${y - 4}L${x} ${y}L${x + 7 * way} ${y + 4}`;
  if (from.left < to.right && to.left < from.right) {
    // One is above the other: out to the side and back. Each box has its own lane, so that a cycle's arrows keep apart.
    const [side, x, y] = [Math.min(from.left, to.left) - 16 - 7 * (lane % 3), to.left - GAP, to.top + 18];
    return [`M${from.left} ${from.middle + 6}H${side}V${y}H${x}`, tip(x, y, -1)];
  }
  const way = from.left > to.left ? 1 : -1;
  const [x1, x2] = way > 0 ? [from.left, to.right + GAP] : [from.right, to.left - GAP];
  const [y1, y2] = way > 0 ? [from.middle, to.middle] : [from.middle + 18, to.middle + 18];
  const bend = (x1 + x2) / 2;
  return [`M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2 + 8 * way} ${y2}H${x2}`, tip(x2, y2, way)];
}

function drawArrows() {
  for (const picture of document.querySelectorAll(".chain")) {
    const at = (index) => box(picture.querySelector(`[data-node="${index}"]`));
    for (const { dataset, children } of picture.querySelectorAll(".arrow")) {
      const paths = arrow(at(dataset.from), at(dataset.to), Number(dataset.to));
      paths.forEach((path, index) => children[index].setAttribute("d", path));
    }
  }
}

new ResizeObserver(drawArrows).observe(document.body);
drawArrows();
