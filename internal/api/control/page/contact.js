// Says, in the header that stays in sight, how fresh the page is.
import { byId, el, show } from './dom.js';
import { clock } from './words.js';

let heard; // when what is shown was last true

function say(tone, text) {
  show('contact', el('span', { class: `badge ${tone}` }, text));
}

export function inContact(incomplete) {
  heard = new Date();
  document.body.classList.remove('stale');
  show('alarm', incomplete && el('p', { class: 'warn' }, incomplete));
  if (byId('pause').checked) paused();
  else say('good', 'Live');
}

export const paused = () => say('warn', heard ? `Paused at ${clock(heard)}` : 'Paused');
export const waiting = () => say('warn', 'Waiting for an answer');

export function lostContact(what, advice) {
  document.body.classList.add('stale');
  say('bad', 'No contact');
  show('alarm', el('p', { class: 'bad' }, el('strong', {}, what), heard ? ` What you see is from ${clock(heard)}. ` : ' ', advice));
}
