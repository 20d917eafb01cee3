// Draws sessions over time. A lane is one column wide for each step, and 100 high.
import { el, svg } from './dom.js';
import { note, section } from './parts.js';
import { here } from './route.js';
import { clock, count, duration, minute, number } from './words.js';

const spans = [120, 600, 3600, 6 * 3600, 24 * 3600];
const shaded = { 'removed': 'removed', 'held': 'held', 'draining': 'draining', 'not-ready': 'not ready', 'refusing': 'refusing connections' };
const headroom = 14;

const columnsOf = (history) => history.all.sessions.length;
const timeAt = (history, column) => (history.end - (columnsOf(history) - column) * history.step) * 1000;
export const peakOf = (lanes) => Math.max(1, ...lanes.flatMap((l) => l.sessions));

// runs joins neighbouring columns that have the same value.
function runs(values) {
  const all = [];
  values.forEach((value, x) => (all.at(-1)?.value === value ? all.at(-1).width++ : all.push({ value, x, width: 1 })));
  return all;
}

const band = ({ x, width }, kind, title) => svg('rect', { class: kind, x, width, y: 0, height: 100 }, title && svg('title', {}, title));

function describe({ sessions, conditions, left, arrived }, column) {
  return [
    count(sessions[column], 'session'), shaded[conditions[column]],
    left[column] && `${number(left[column])} moved away`, arrived[column] && `${number(arrived[column])} moved here`,
  ].filter(Boolean).join(', ');
}

export function lane(history, data, peak, name) {
  const { sessions, conditions, left, arrived } = data;
  const y = (n) => (100 - (n / peak) * (100 - headroom)).toFixed(1);
  const states = conditions.map((c, x) => (c === 'removed' && !sessions[x] ? '' : c)); // an empty one is no trouble
  const steps = runs(sessions).filter((run) => run.value);
  const marks = (moves, draw) => moves.map((n, x) => (n ? `M${x + 0.5} ${draw}` : '')).join('');
  const total = (moves) => moves.reduce((a, b) => a + b);
  const unrecorded = Math.floor((new Date(history.since) - timeAt(history, 0)) / 1000 / history.step);
  const label = `${name}: at most ${count(Math.max(...sessions), 'session')}; ${number(total(left))} moved away and ${number(total(arrived))} here`;
  return svg('svg', { class: 'picture', viewBox: `0 0 ${sessions.length} 100`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label },
    svg('g', {}, runs(states).filter((run) => shaded[run.value]).map((run) => band(run, run.value))),
    svg('path', { class: 'area', d: steps.map(({ x, width, value }) => `M${x} 100V${y(value)}h${width}V100z`).join('') }),
    svg('path', { class: 'edge', d: steps.map(({ x, width, value }) => `M${x} ${y(sessions[x - 1] ?? value)}V${y(value)}h${width}`).join('') }),
    svg('path', { class: 'left', d: marks(left, '0V100') }),
    svg('path', { class: 'arrived', d: marks(arrived, '100v0') }),
    svg('g', {}, runs(sessions.map((_, x) => describe(data, x))).map((run) => band(run, 'hint', `${clock(timeAt(history, run.x))}: ${run.value}`))),
    unrecorded > 0 && band({ x: 0, width: unrecorded }, 'unrecorded', `Sessions are recorded since ${clock(history.since)}.`));
}

export function axis(history, parts) {
  const format = history.step < 5 ? clock : minute;
  return el('div', { class: 'axis', 'aria-hidden': 'true' },
    Array.from({ length: parts + 1 }, (_, i) => el('span', {}, format(timeAt(history, (i * columnsOf(history)) / parts)))));
}

function legend() {
  const entries = { area: 'sessions', left: 'moved away', arrived: 'moved here', held: 'held', draining: 'draining', refusing: 'cannot serve', unrecorded: 'not recorded' };
  return el('p', { class: 'legend' }, Object.entries(entries).map(([kind, text]) => el('span', {}, el('i', { class: kind }), text)));
}

export function pictureSection({ view: { history } }) {
  const title = 'Sessions over time';
  if (!history) return section('history', title, false, note('No replica has sent its history.'));
  const choices = el('nav', { class: 'choices', 'aria-label': 'Time shown' }, spans.map((seconds) => el('a',
    { href: here({ seconds }), 'aria-current': seconds === history.step * columnsOf(history) && 'true' }, duration(seconds))));
  const peak = Math.max(...history.all.sessions);
  return section('history', title, choices,
    el('p', { class: 'scale' }, `All pods, at most ${count(peak, 'session')}`), lane(history, history.all, peak || 1, 'All pods'), axis(history, 4), legend());
}
