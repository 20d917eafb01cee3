// Every name comes from a user's object, so it only ever enters the page as a text node.
const refreshMs = 1000;
const shown = { pools: 50, pods: 100, moves: 20, findings: 100 };
const causes = {
  'gone': 'the pod left',
  'not-ready': 'the pod was not ready',
  'unreachable': 'dials kept failing',
  'hold-cap': 'the hold reached its cap',
  'replay': 'its pod asked for a replay',
  'claim': 'its pod gave it away',
  'operator': 'moved by hand',
  'conflict': 'the store had another pin',
};

const byId = (id) => document.getElementById(id);

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Untouched parts keep the reader's selection and a screen reader's place.
function show(id, ...nodes) {
  const target = byId(id);
  const old = [...target.childNodes];
  if (old.length !== nodes.length) return target.replaceChildren(...nodes);
  nodes.forEach((node, i) => old[i].isEqualNode(node) || old[i].replaceWith(node));
}

function table(headings, rows) {
  const head = headings.map((text) => Object.assign(el('th', '', text), { scope: 'col' }));
  const body = rows.map((cells) => el('tr', '', ...cells.map((cell) => el('td', '', cell))));
  return el('table', '', el('thead', '', el('tr', '', ...head)), el('tbody', '', ...body));
}

function gauge(value, most) {
  const bar = el('div', 'bar');
  bar.style.width = `${(100 * value) / Math.max(most, 1)}%`;
  return el('div', 'gauge', value.toLocaleString(), el('div', '', bar));
}

const note = (text) => el('p', 'faint', text);
const more = (list, limit) => (list.length > limit ? [note(`${list.length - limit} more not shown`)] : []);
const short = (pod) => pod.slice(pod.indexOf('/') + 1);

const stateOf = (pod) => (pod.heldUntil ? 'held' : pod.state) + (pod.cordoned ? ' (node cordoned)' : '');

function timeLeft(seconds) {
  if (!seconds) return 'at its cap';
  return seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

function heldCard(held) {
  return el('div', 'card', table(['Pod', 'Pool', 'Sessions', 'Connections', 'Time left'], held.slice(0, shown.pods).map((pod) => [
    short(pod.pod), pod.pool, pod.sessions.toLocaleString(), pod.connections.toLocaleString(), timeLeft(pod.heldSeconds),
  ])), ...more(held, shown.pods));
}

function poolCard(pool) {
  const most = (field) => pool.pods.reduce((max, pod) => Math.max(max, pod[field]), 0);
  const [sessions, connections] = [most('sessions'), most('connections')];
  const pods = table(['Pod', 'State', 'Sessions', 'Connections'], pool.pods.slice(0, shown.pods).map((pod) => [
    short(pod.pod), el('span', pod.state, stateOf(pod)), gauge(pod.sessions, sessions), gauge(pod.connections, connections),
  ]));
  const waiting = pool.waiting ? `, ${pool.waiting} waiting` : '';
  pods.prepend(el('caption', '', el('strong', '', pool.name), el('span', 'faint', ` ${pool.pins.toLocaleString()} pins${waiting}`)));
  return el('div', 'card pool', pods, ...(pool.pods.length ? more(pool.pods, shown.pods) : [note('No pods.')]));
}

function findingCard(f) {
  const object = f.object && `${f.object.kind} ${[f.object.namespace, f.object.name].filter(Boolean).join('/')}`;
  const place = [f.file && [f.file, f.line].filter(Boolean).join(':'), object, f.field].filter(Boolean).join(' · ');
  return el('div', 'card',
    el('p', '', el('strong', f.severity, f.severity), ' ', el('code', '', f.code), ' ', el('span', 'faint', place)),
    el('p', '', f.cause), el('p', '', el('strong', '', 'Fix: '), f.fix));
}

function movesCard(moves) {
  return el('div', 'card', table(['Time', 'Pool', 'Key', 'From', 'To', 'Cause'], moves.slice(0, shown.moves).map((m) => [
    new Date(m.time).toLocaleTimeString(), m.pool, el('code', '', m.key.slice(0, 12)),
    short(m.from) || 'unknown', short(m.to) || 'ended', causes[m.cause] ?? m.cause,
  ])));
}

let latest;

function render() {
  if (!latest) return;
  const { store, findings, moves } = latest;
  byId('store').textContent = `Pins: ${store.name}${store.up ? '' : ' (away)'}`;
  byId('store').className = store.up ? '' : 'error';
  const pools = latest.pools.filter((pool) => pool.name.includes(byId('filter').value.trim()));
  show('pools', ...(pools.length ? pools.slice(0, shown.pools).map(poolCard) : [note('No pool is in use or matches.')]), ...more(pools, shown.pools));
  const held = latest.pools.flatMap((pool) => pool.pods.filter((pod) => pod.heldUntil).map((pod) => ({ ...pod, pool: pool.name })));
  byId('held').parentElement.hidden = held.length === 0;
  show('held', heldCard(held));
  show('findings', ...(findings.length ? findings.slice(0, shown.findings).map(findingCard) : [note('None.')]), ...more(findings, shown.findings));
  show('moves', moves.length ? movesCard(moves) : note('This replica has moved no session.'));
}

async function call(path, query) {
  const post = query && { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(query) };
  const response = await fetch(`api/v1/${path}`, { ...post, signal: AbortSignal.timeout(10000) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function setLink(text, className) {
  if (byId('link').textContent !== text) Object.assign(byId('link'), { textContent: text, className });
}

async function refresh() {
  try {
    if (byId('pause').checked) {
      setLink('Paused', '');
    } else if (!document.hidden || !latest) {
      latest = await call('status');
      render();
      setLink('Live', '');
    }
  } catch {
    setLink('Limpet does not answer; showing the last state', 'error');
  }
  setTimeout(refresh, refreshMs);
}

byId('filter').addEventListener('input', render);
byId('where').addEventListener('submit', async (event) => {
  event.preventDefault();
  try {
    const { locations } = await call('where', Object.fromEntries(new FormData(event.target)));
    const lines = locations.map((l) => el('p', '',
      el('strong', '', l.pod || 'no pod'), ' ', el('span', l.state, l.state), ` in ${l.pool}: ${l.why}`));
    show('answer', el('div', 'card', ...(lines.length ? lines : [note('No pool is in use.')])));
  } catch (error) {
    show('answer', el('div', 'card error', error.message));
  }
});
refresh();
