// What is wrong with the page as it is laid out now: text that lies out of sight, and text that is too faint.
() => {
  const faults = new Set();
  const width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.add("the page scrolls sideways");

  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) {
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => value / 255);
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    return 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b);
  };
  const contrasts = new Map();
  const contrast = (element) => {
    const grounds = [];
    for (let each = element; each; each = each.parentElement) grounds.unshift(getComputedStyle(each).backgroundColor);
    const colours = ["white", ...grounds, getComputedStyle(element).color];
    if (!contrasts.has(`${colours}`)) {
      const [ground, ink] = [luminance(colours.slice(0, -1)), luminance(colours)];
      contrasts.set(`${colours}`, (Math.max(ground, ink) + 0.05) / (Math.min(ground, ink) + 0.05));
    }
    return contrasts.get(`${colours}`);
  };

  const texts = document.createTreeWalker(document.querySelector("#content"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const element = texts.currentNode.parentElement;
    const box = element.getBoundingClientRect();
    if (!texts.currentNode.data.trim() || box.width < 2 || !element.checkVisibility()) continue;
    const name = `${element.tagName}.${element.className} "${texts.currentNode.data.trim().slice(0, 20)}"`;
    // A batch's graph and preformatted text scroll within their frames, an axis runs off its edge, and a
    // step shortens long names.
    if (box.right > width + 1 && !element.closest(".graph, pre, .axis, .step")) faults.add(`cut off: ${name}`);
    if (!element.closest("svg") && contrast(element) < 4.5) faults.add(`faint: ${name}`);
  }
  return [...faults].slice(0, 3);
}
