// Building elements. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** A bar from `start`, `length` long, both as shares of its track. */
export function fill(className, start, length) {
  const bar = element("span", `fill ${className}`);
  bar.style.left = `${100 * start}%`;
  bar.style.width = `${100 * length}%`;
  return bar;
}

/** A labelled bar, with its figure. */
export function barRow(label, share, figure, isBest) {
  const cells = [element("span", "", label), element("span", "track", fill("", 0, share)), element("span", "", figure)];
  return element("div", isBest ? "outcome best" : "outcome", ...cells);
}
