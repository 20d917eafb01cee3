// Builds elements, and brings the page's own up to date with them.
// Every name comes from a user's object, so it only ever enters the page as a text node or an attribute's value.

export const byId = (id) => document.getElementById(id);

const present = (value) => value !== undefined && value !== null && value !== false;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => present(child) && child !== ''));
  return node;
}

export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// show makes the children of an element those given. It changes only what differs, so a selection, the focus
// and a screen reader's place outlast it. An element with a data-key is matched by that, and others by position.
export function show(id, ...children) {
  patchChildren(byId(id), el('div', {}, children));
}

function byIdentity(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const name = `${node.nodeName} ${node.dataset?.key ?? ''}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${name} ${seen.get(name)}`, node];
  }));
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && (node.contains(selection.anchorNode) || node.contains(selection.focusNode));
}

function patchChildren(parent, model) {
  const [old, wanted] = [byIdentity(parent), byIdentity(model)];
  for (const [identity, node] of old) {
    // A selected row stays when newer ones push it off the list.
    if (!wanted.has(identity) && !(node.nodeName === 'TR' && isSelected(node))) node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    const node = old.get(identity);
    // Moving a node would take the selection or the focus from it, so the others move around it.
    if (node && (node === next || isSelected(node) || node.contains(document.activeElement))) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node ?? fresh, next);
    }
    if (node) patch(node, fresh);
  }
}

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType === Node.TEXT_NODE) {
    node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (node.nodeName === 'INPUT' && node !== document.activeElement) node.value = fresh.value;
  patchChildren(node, fresh);
}
