// The address after # says what is shown, so that it can be shared: #/VIEW/NAME?PARAMETERS.
// Nothing that a person has typed as text goes there, since it may be a key.

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function current() {
  const [path, query] = location.hash.slice(2).split('?');
  const [view, ...name] = path.split('/');
  return { path, view, name: decode(name.join('/')), params: new URLSearchParams(query) };
}

export function link(view, name = '', params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${view}${name && `/${name.split('/').map(encodeURIComponent).join('/')}`}${query && `?${query}`}`;
}

// here links to the present view, with some parameters changed. An empty value removes one.
export function here(changes) {
  const { view, name, params } = current();
  return link(view, name, { ...Object.fromEntries(params), ...changes });
}

export const param = (name) => current().params.get(name) ?? '';
export const wholeParam = (name) => Math.min(Math.max(Number.parseInt(param(name), 10) || 0, 0), 1e9);

// firstPages returns the changes that take every list to its start.
export const firstPages = () => Object.fromEntries([...current().params.keys()].filter((name) => /\.(from|after)$/.test(name)).map((name) => [name, '']));
