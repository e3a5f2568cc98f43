// Making and updating nodes. A string only ever becomes a text node.
const FOCUSABLE = "a, button, input, select, textarea, summary";

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.button.primary", {href}, "Text")`. The attributes may be left out, and false children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** Makes a change inside an element, and gives the focus to whatever took the place of its holder. */
function keepingFocus(element, change) {
  const held = document.activeElement;
  const place = element.contains(held) ? [...element.querySelectorAll(FOCUSABLE)].indexOf(held) : -1;
  change();
  if (place < 0 || held === document.activeElement) return;
  const heir = held.isConnected ? held : element.querySelectorAll(FOCUSABLE)[place];
  // A second Enter must not press another button, such as that of the next approval.
  if (heir?.tagName === held.tagName && (held.tagName !== "BUTTON" || heir === held)) {
    heir.focus({ preventScroll: true });
  }
}

export function fill(element, ...children) {
  keepingFocus(element, () => element.replaceChildren(...nodes(children)));
  return element;
}

/** Makes these the children, and moves none that is in place. */
export function arrange(parent, children) {
  keepingFocus(parent, () => {
    const wanted = new Set(children);
    for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
    let next = parent.firstElementChild;
    for (const child of children) {
      if (child === next) next = next.nextElementSibling;
      else parent.insertBefore(child, next);
    }
  });
}

const rendered = new WeakMap();

/** Shows a child for each item. That of an unchanged item stays as it is, with its focus and what was typed. */
export function sync(parent, items, render, signature = JSON.stringify) {
  const before = rendered.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    const key = signature(item);
    after.set(key, before.get(key) ?? render(item));
  }
  rendered.set(parent, after);
  arrange(parent, [...after.values()]);
}

/** Gives a function that has `work` done once before the next paint, however often it is called. */
export function perFrame(work) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      work();
    });
  };
}

export function every(ms, signal, work) {
  const timer = setInterval(work, ms);
  signal.addEventListener("abort", () => clearInterval(timer));
}
