// The list of moves, from the journal.
import { el } from './dom.js';
import { faint, gaps, note, pager, section, serviceLink, table } from './parts.js';
import { firstPages, here, link, param, wholeParam } from './route.js';
import { clock, count, number, short } from './words.js';

// What a replica saw, for a move whose cause has no detail.
const triggers = { 'gone': 'the pod had left', 'not-ready': 'the pod was not ready', 'unreachable': 'the pod could not be dialled' };

// The journal only leads to the next page, so the way back is remembered: each page's cursor, by that of the next.
const cursorBefore = new Map();

const until = () => (Number.isNaN(Date.parse(param('until'))) ? undefined : new Date(param('until')).toISOString());

export function movesQuery({ route, filter }, size) {
  const digest = param('key') ? { kind: 'digest', value: param('key') } : {};
  const pool = route.view === 'service' ? route.name : param('service');
  return { pool, ...digest, search: filter, cause: param('cause'), until: until(), after: param('moves.after'), limit: size };
}

export function movesTable(moves, { withService, withKey }) {
  return table('moves', [
    { title: 'Time', class: 'time', cell: (m) => el('time', { datetime: m.time, title: m.time }, clock(m.time)) },
    withService && { title: 'Service', cell: (m) => serviceLink(m.pool) },
    withKey && { title: 'Session', class: 'labelled', cell: (m) => sessionLink(m, el('code', {}, m.key)) },
    { title: 'From → to', class: 'route', cell: (m) => [el('span', {}, short(m.from) || 'unknown'), ' → ', el('span', {}, short(m.to) || 'ended')] },
    { title: 'Cause', class: 'cause', cell: (m) => [el('strong', {}, m.cause), ' ', faint(m.detail ?? triggers[m.trigger])] },
    !withKey && { title: 'Replica', class: 'labelled', cell: (m) => m.replica },
  ], moves, (m) => `${m.time} ${m.pool} ${m.key}`);
}

export const sessionLink = ({ key, pool }, text) => el('a', { href: link('session', key, { service: pool }) }, text);

// The input takes a local time, without a zone.
function beforeInput() {
  const time = until() && new Date(until());
  const value = time && new Date(time - time.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
  return el('label', {}, 'Before ', el('input', { type: 'datetime-local', id: 'before', value }));
}

export function onBeforeChanged({ value }) {
  const time = new Date(value);
  location.replace(here({ ...firstPages(), until: Number.isNaN(time.getTime()) ? '' : time.toISOString() }));
}

function movesPager({ moves, total, next }, size) {
  const [from, after] = [wholeParam('moves.from'), param('moves.after')];
  if (next && after) cursorBefore.set(next, after);
  // Later pages count from the newest move of the first, so that new moves do not change their numbers.
  const end = until() ?? (moves[0] && new Date(Date.parse(moves[0].time) + 1).toISOString());
  return pager('moves', { rows: moves, from, total }, size, (row) => {
    const cursor = { [from - size]: cursorBefore.get(after), [from + size]: next }[row];
    return row === 0 ? firstPages() : cursor && { 'moves.from': row, 'moves.after': cursor, 'until': end };
  });
}

function byCause({ causes }) {
  const links = Object.entries(causes ?? {}).sort(([, a], [, b]) => b - a)
    .map(([cause, n]) => el('a', { href: here({ ...firstPages(), cause }) }, `${number(n)} ${cause}`));
  return links.length > 1 && el('p', { class: 'aside note' }, 'By cause:', links);
}

export function movesSection({ route, moves: answer, filter }, size) {
  const limits = [param('cause') && `for ${param('cause')}`, param('key') && 'of one session', until() && `before ${clock(until())}`].filter(Boolean);
  const aside = el('span', { class: 'aside' },
    !answer.error && faint([count(answer.total, 'move'), ...limits].join(' ')),
    limits.length > 0 && el('a', { href: here({ ...firstPages(), until: '', cause: '', key: '' }) }, 'Show all'),
    route.view !== '' && beforeInput());
  if (answer.error) return section('moves', 'Moves', aside, note(`The moves cannot be shown: ${answer.error}.`));
  const none = filter || limits.length ? 'No move matches.' : 'The journal has no moves.';
  return section('moves', 'Moves', aside, byCause(answer),
    answer.total ? movesTable(answer.moves, { withService: route.view !== 'service', withKey: true }) : note(none),
    gaps(answer), movesPager(answer, size));
}
