// The figures at the top of the overview, and the tabs.
import { el } from './dom.js';
import { link } from './route.js';
import { failingPods, listedPods } from './services.js';
import { count, number } from './words.js';

function tile(href, figure, label, tone) {
  return el('a', { href, class: `tile ${tone || ''}` }, el('strong', {}, figure), ' ', el('span', {}, label));
}

export function tiles({ view: { totals }, lastHour }) {
  const [failing, held, findings] = [failingPods(totals), totals.pods.held ?? 0, totals.errors + totals.warnings];
  const noun = (n, one) => (n === 1 ? one : `${one}s`);
  return el('div', { 'id': 'tiles', 'data-key': 'tiles' },
    tile(link('services', '', { 'services.sort': '-sessions' }), number(totals.sessions), `${noun(totals.sessions, 'session')}, ${count(totals.connections, 'connection')}`),
    tile(link('pods'), number(failing), `of ${count(listedPods(totals), 'pod')} cannot serve`, failing && 'bad'),
    tile(link('pods', '', { only: 'held' }), number(held), `held ${noun(held, 'pod')}`, held && 'warn'),
    tile(link('moves'), lastHour.error ? '?' : number(lastHour.total), `${noun(lastHour.total, 'move')} in the last hour`),
    tile(link('findings'), number(findings), noun(findings, 'finding'), totals.errors ? 'bad' : findings && 'warn'));
}

export function tabs(route) {
  const names = { '': 'Overview', 'services': 'Services', 'pods': 'Pods', 'moves': 'Moves', 'findings': 'Findings', 'replicas': 'Replicas' };
  const shown = route.view === 'service' ? 'services' : route.view;
  return Object.entries(names).map(([view, name]) => el('a', { 'href': link(view), 'aria-current': view === shown && 'page' }, name));
}
