// The list of Services, and the figures that sum up one or all of them.
import { el } from './dom.js';
import { badge, faint, note, pager, section, serviceLink, table } from './parts.js';
import { count, number } from './words.js';

const sum = (pods, ...conditions) => conditions.reduce((total, condition) => total + (pods[condition] ?? 0), 0);
export const listedPods = ({ pods }) => sum(pods, 'ready', 'draining', 'held', 'not-ready', 'refusing');
export const failingPods = ({ pods }) => sum(pods, 'not-ready', 'refusing');

function badges({ pods, waiting, stranded, errors, warnings }, whenFine) {
  const all = [
    pods.refusing && badge('bad', `${count(pods.refusing, 'pod refuses', 'pods refuse')} connections`),
    !sum(pods, 'ready', 'draining', 'held') && badge('bad', 'no pod can serve'),
    waiting && badge('bad', count(waiting, 'request waits', 'requests wait')),
    pods['not-ready'] && badge('bad', `${number(pods['not-ready'])} not ready`),
    errors && badge('bad', count(errors, 'error')),
    pods.held && badge('warn', `${number(pods.held)} held`),
    stranded && badge('warn', `${count(stranded, 'session')} on ${pods.removed === 1 ? 'a removed pod' : 'removed pods'}`),
    pods.draining && badge('warn', `${number(pods.draining)} draining`),
    warnings && badge('warn', count(warnings, 'warning')),
  ].filter(Boolean);
  return el('span', { class: 'badges' }, all.length ? all : whenFine);
}

export function servicesSection({ view, filter }, size) {
  const { services } = view;
  const columns = [
    { title: 'Service', sort: 'name', class: 'name', cell: (s) => serviceLink(s.name) },
    { title: 'Trouble', sort: 'trouble', class: 'state', cell: (s) => badges(s, faint('no trouble')) },
    { title: 'Ready pods', sort: '-pods', class: 'figure', cell: (s) => `${number(s.pods.ready)} of ${number(listedPods(s))}` },
    { title: 'Sessions', sort: '-sessions', class: 'figure', cell: (s) => number(s.sessions) },
    { title: 'Connections', sort: '-connections', class: 'figure', cell: (s) => number(s.connections) },
  ];
  const none = filter ? 'No Service matches.' : 'No Service has a route or affinity yet.';
  return section('services', 'Services', faint(count(services.total, 'Service')),
    services.total ? table('services', columns, services.rows, (s) => s.name) : note(none), pager('services', services, size));
}

export function serviceSummary(s) {
  const figures = [count(s.sessions, 'session'), count(s.connections, 'connection'), `${number(s.pods.ready)} of ${count(listedPods(s), 'pod')} ready`];
  return el('div', { id: 'summary', 'data-key': 'summary' }, el('span', {}, figures.join(' · ')), badges(s, badge('good', 'no trouble')));
}
