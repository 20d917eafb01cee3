// The replicas: their list, what the page covers of them, and what has happened to them.
import { el } from './dom.js';
import { badge, faint, section, table } from './parts.js';
import { link } from './route.js';
import { clock, count, duration, number, secondsBetween, sentence } from './words.js';

// News of a replica is shown for this long.
const newsSeconds = 600;

const starts = new Map(); // by name
const news = new Map();

export const answering = (view) => view.replicas.filter((r) => !r.error);

// follow notes which replicas have restarted or left since the last view.
export function follow(view) {
  for (const r of answering(view)) {
    const restarted = starts.has(r.name) ? starts.get(r.name) !== r.started : r.restarts;
    if (restarted) {
      const loss = r.store.name === 'memory' ? ' It kept its pins in memory, so they are lost.' : '';
      news.set(r.name, { time: r.started, restarted, text: `Replica ${r.name} restarted at ${clock(r.started)}.${loss}` });
    }
    starts.set(r.name, r.started);
  }
  for (const name of starts.keys()) {
    if (!view.replicas.some((r) => r.name === name)) {
      starts.delete(name);
      news.set(name, { time: view.time, text: `Replica ${name} had left by ${clock(view.time)}.` });
    }
  }
  for (const [name, { time }] of news) {
    if (secondsBetween(time, view.time) > newsSeconds) news.delete(name);
  }
}

export function scope(view) {
  const [all, heard] = [view.replicas.length, answering(view).length];
  if (!view.whole && all === 1) return 'One replica';
  if (heard < all) return `${number(heard)} of ${count(all, 'replica')}`;
  return view.whole && all > 1 ? `All ${count(all, 'replica')}` : count(all, 'replica');
}

export function coverage(view) {
  const heard = answering(view);
  const shared = heard.every((r) => r.store.shared);
  if (view.whole) return `This page covers the whole installation${heard.length < view.replicas.length ? ', but for the replicas that do not answer' : ''}.`;
  const what = shared ? 'Sessions and moves are those of all replicas, from the pin store, but connections are not.' : 'Other replicas may have other sessions and moves.';
  return [`This page covers only the ${view.replicas.length === 1 ? 'replica' : 'replicas'} ${view.replicas.map((r) => r.name).join(', ')}. ${what} Run `, el('code', {}, 'limpet dashboard'), ' with a cluster to see all of them.'];
}

// alarm returns what makes the page incomplete.
export function alarm(view) {
  const away = view.replicas.filter((r) => r.error);
  const who = away.length === 1 ? `Replica ${away[0].name} does` : `${count(away.length, 'replica')} do`;
  return away.length > 0 && [`${who} not answer, so the figures may be too low. `, el('a', { href: link('replicas') }, 'See why')];
}

export function notices(view) {
  const heard = answering(view);
  const cutOff = heard.filter((r) => !r.store.up);
  return [
    view.findError && `The list of replicas may be out of date. ${sentence(view.findError)}`,
    cutOff.length > 0 && `The pin store does not answer ${cutOff.map((r) => r.name).join(', ')}.`,
    heard.length > 1 && heard.some((r) => !r.store.shared) && 'The replicas do not share their pins. Each pod shows the sessions of the replica that has most.',
    ...[...news.values()].map(({ text }) => text),
  ].filter(Boolean).map((text) => el('p', { class: 'notice', 'data-key': text }, text));
}

function state(r) {
  const exit = r.lastExit ? `, last after ${r.lastExit}` : '';
  return el('span', { class: 'badges' },
    r.error ? badge('bad', 'unreachable') : !r.phase && badge('good', 'answers'),
    r.phase && badge('warn', r.phase),
    r.restarts ? badge('warn', count(r.restarts, 'restart') + exit) : news.get(r.name)?.restarted && badge('warn', 'restarted'),
    r.error && faint(sentence(r.error)));
}

export function replicasSection({ view }) {
  const known = (cell) => (r) => (r.error ? '–' : cell(r));
  return section('replicas', 'Replicas', faint(count(view.replicas.length, 'replica')), table('replicas', [
    { title: 'Replica', class: 'name', cell: (r) => r.name },
    { title: 'State', class: 'state', cell: state },
    { title: 'Pins', class: 'labelled', cell: known(({ store }) => [store.name, ' ', !store.up && badge('bad', 'away')]) },
    { title: 'Running for', class: 'figure', cell: known((r) => el('span', { title: `since ${clock(r.started)}` }, duration(secondsBetween(r.started, view.time)))) },
    { title: 'Connections', class: 'figure', cell: known((r) => number(r.connections)) },
  ], view.replicas, (r) => r.name));
}
