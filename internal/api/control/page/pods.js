// The list of pods, for one Service or for all.
import { el } from './dom.js';
import { badge, faint, note, pager, section, serviceLink, table } from './parts.js';
import { axis, lane, peakOf } from './picture.js';
import { link } from './route.js';
import { clock, count, duration, number, secondsBetween, short } from './words.js';

const conditions = {
  'ready': ['good', 'ready'],
  'draining': ['warn', 'draining'],
  'held': ['warn', 'held'],
  'not-ready': ['bad', 'not ready'],
  'refusing': ['bad', 'refuses connections'],
};

function state(pod, now) {
  const [tone, text] = conditions[pod.condition] ?? [pod.sessions ? 'warn' : 'plain', pod.condition];
  const left = pod.heldUntil && secondsBetween(now, pod.heldUntil);
  const { loss } = pod;
  const details = [
    pod.cordoned && 'its node is cordoned',
    pod.heldUntil && (left > 0 ? `up to ${duration(left)} more` : 'at its cap'),
    loss && `stopped serving at ${clock(loss.time)}, with ${count(loss.sessions, 'session')}${loss.because ? `: ${loss.because}` : ''}`,
  ];
  return [badge(tone, text), ' ', faint(details.filter(Boolean).join('; '))];
}

export function podsSection({ view, filter }, size, title = 'Pods') {
  const { pods, history, service } = view;
  const peak = history && peakOf(Object.values(history.lanes));
  const columns = [
    { title: 'Pod', sort: 'name', class: 'name', cell: (p) => el('a', { href: link('service', p.service, { pod: short(p.name) }) }, short(p.name)) },
    !service && { title: 'Service', sort: 'service', class: 'labelled', cell: (p) => serviceLink(p.service) },
    { title: 'State', sort: 'trouble', class: 'state', cell: (p) => state(p, view.time) },
    { title: 'Sessions', sort: '-sessions', class: 'figure', cell: (p) => number(p.sessions) },
    { title: 'Connections', sort: '-connections', class: 'figure', cell: (p) => number(p.connections) },
    history && { title: `Sessions over time, from 0 to ${number(peak)}`, class: 'lane', cell: (p) => lane(history, history.lanes[p.name], peak, short(p.name)) },
  ];
  const rows = table('pods', columns, pods.rows, (p) => `${p.service} ${p.name}`);
  if (history) rows.append(el('tfoot', {}, el('tr', {}, el('td', { colspan: 4 }), el('td', { class: 'lane' }, axis(history, 2)))));
  return section('pods', title, faint(count(pods.total, 'pod')),
    pods.total ? rows : note(filter ? 'No pod matches.' : 'There are no pods.'), pager('pods', pods, size));
}
