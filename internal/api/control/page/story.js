// The answer to Find: where a session is, and how it came there.
import { el } from './dom.js';
import { movesTable, sessionLink } from './moves.js';
import { badge, faint, gaps, note, section, serviceLink } from './parts.js';
import { here, link } from './route.js';
import { clock, count, number, sentence, short } from './words.js';

// Only a session that exists gets a colour, and its pod in bold.
const pod = (l) => el('strong', {}, short(l.pod));
const outcomes = {
  hit: (l) => [badge(l.refusing ? 'bad' : 'good', l.key ? 'Live session' : 'Served'), ' on ', pod(l)],
  moving: (l) => [badge('warn', 'Will move'), ` from ${short(l.from ?? '') || 'its pod'} to `, pod(l)],
  waiting: (l) => [badge('warn', 'Waiting'), ' for ', l.pod ? pod(l) : 'a pod'],
  refused: (l) => [badge('bad', 'Refused'), l.status ? ` with ${l.status}` : ''],
  predicted: (l) => [badge('plain', 'No session'), ` A prediction: ${short(l.pod)}`],
  balanced: () => [badge('plain', 'Balanced')],
  ended: () => [badge('plain', 'Ended')],
};

function location(l) {
  const facts = [
    l.kind && `read as ${l.kind}`, l.source && `source ${l.source}`, l.route && `by ${l.route}`,
    l.placed && `placed ${clock(l.placed)}`, l.expires && `expires ${clock(l.expires)} if idle`, l.replica && `says ${l.replica}`,
  ];
  return el('article', { 'class': `outcome-${l.outcome}`, 'data-key': `${l.pool} ${l.key} ${l.replica}` },
    el('p', { class: 'verdict' }, outcomes[l.outcome]?.(l) ?? l.outcome, l.pool && [' in ', serviceLink(l.pool)], ' ',
      l.refusing ? badge('bad', 'pod refuses connections') : l.state && l.state !== 'ready' && badge('warn', `pod ${l.state.replace('-', ' ')}`)),
    el('p', {}, sentence(l.why)),
    el('p', { class: 'faint' }, facts.filter(Boolean).join(' · ')),
    l.key && el('p', { class: 'faint' }, 'Link to share: ', sessionLink(l, el('code', {}, l.key))));
}

export function storySections({ story }) {
  if (!story) return [section('answer', 'Now', false, note('Enter a key above. It is not kept in the address, so to share an answer use the link in it.'))];
  if (story.error) return [section('answer', 'Now', false, note(sentence(story.error)))];
  const { locations, total, moves, totalMoves } = story;
  const more = total > locations.length && note(`These are ${number(locations.length)} of ${number(total)}. Name a Service, or `,
    el('a', { href: here({ limit: total }) }, 'show all'), '.');
  const older = totalMoves > moves.length && note(`These are the newest ${number(moves.length)}. `,
    el('a', { href: link('moves', '', { key: moves[0].key }) }, 'Show all'));
  return [
    section('answer', 'Now', faint(count(total, 'answer')), more, total ? locations.map(location) : note('No Service could use this value as a key.')),
    section('moves', 'History', faint(count(totalMoves, 'move')),
      totalMoves ? movesTable(moves, { withService: true }) : note('The journal has no move of this session.'), older, gaps(story)),
  ];
}
