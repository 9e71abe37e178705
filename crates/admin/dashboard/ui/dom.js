// Makes elements, and brings those on the page up to date. A string only ever becomes text.

import { visible } from "./text.js";

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | {[index: number]: Child, length: number}} Child A leaf, or an array of children. */
/** @typedef {string | number | boolean | null | undefined | ((event: Event) => void)} Attribute */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child instanceof Node) return [child];
  if (child === false || child === null || child === undefined || child === "") return [];
  return [new Text(visible(String(child)))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, Attribute>} attributes
 * @param {Child} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (name === "title" && value) element.setAttribute(name, visible(String(value)));
    else if (value || value === 0) element.setAttribute(name, String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/**
 * An HTML element, as in `h("button", { class: "primary", onclick: save }, "Save")`.
 *
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, Attribute>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, Attribute>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Whether the user has selected text in a node. @param {Node} node */
export function isSelected(node) {
  const selection = getSelection();
  return !!selection && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

/** Whether a node holds the focus or selected text. @param {Node} node */
export const isInUse = (node) => node.contains(document.activeElement) || isSelected(node);

/** @param {Node} node */
const kindOf = (node) =>
  `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : null}`;

/**
 * Makes `parent` show `children`, and keeps the nodes that it already has wherever it can, so that
 * focus, selection and scrolling survive. Elements that may change places need a `data-key`. Of
 * handlers, only `onclick` is renewed.
 *
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  /** @type {Map<string, Node[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const alike = spare.get(kindOf(node)) ?? [];
    alike.push(node);
    spare.set(kindOf(node), alike);
  }
  const wanted = nodesOf(children).map((fresh) => {
    const old = spare.get(kindOf(fresh))?.shift();
    return old ? update(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) parent.removeChild(node);

  // Moving a node would take the focus from it, so the others move around that one.
  /** @type {Node | null} */
  let next = parent.firstChild;
  const fixed = wanted.find((node) => node.parentNode === parent && isInUse(node));
  for (const node of wanted) {
    if (node === next || node === fixed) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
    patch(old, [...fresh.childNodes]);
  } else if (old.nodeValue !== fresh.nodeValue && !isSelected(old)) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}
