// Making elements. Text always goes in as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const maker =
  (namespace) =>
  (tag, attributes = {}, ...children) => {
    const element = set(document.createElementNS(namespace, tag), attributes);
    element.append(...children);
    return element;
  };

export const html = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

export function button(attributes, action, ...children) {
  const element = html("button", { type: "button", ...attributes }, ...children);
  element.onclick = action;
  return element;
}

export const figure = (value, digits = 0) =>
  value.toLocaleString("en", { maximumFractionDigits: digits });

export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
