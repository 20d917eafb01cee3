// The small pieces that every list is made of.
import { el } from './dom.js';
import { here, link, param } from './route.js';
import { count, number } from './words.js';

export const note = (...text) => el('p', { class: 'note' }, text);
export const faint = (...text) => el('span', { class: 'faint' }, text);

// A tone is good, warn, bad or plain. The text always says as much as the colour.
export const badge = (tone, text) => el('span', { class: `badge ${tone}` }, text);

export const serviceLink = (name) => el('a', { href: link('service', name) }, name);

export function section(id, title, aside, ...body) {
  return el('section', { id, 'data-key': id, 'aria-labelledby': `${id}-title` },
    el('div', { class: 'title' }, el('h2', { id: `${id}-title` }, title), aside),
    el('div', { class: 'card' }, body));
}

// A column has a title and a function cell, and may have a class and a sort. That is the
// order that a first click asks the server for, with a minus before it if descending.
export function table(list, columns, rows, keyOf) {
  const shown = columns.filter(Boolean);
  return el('table', {},
    el('thead', {}, el('tr', {}, shown.map((column) => heading(list, column)))),
    el('tbody', {}, rows.map((row) => el('tr', { 'data-key': keyOf(row) },
      shown.map((column) => el('td', { class: column.class, 'data-label': column.title }, column.cell(row)))))));
}

function heading(list, { title, sort, class: kind }) {
  if (!sort) return el('th', { scope: 'col', class: kind }, title);
  const now = param(`${list}.sort`) || 'trouble';
  const reverse = sort.startsWith('-') ? sort.slice(1) : `-${sort}`;
  const direction = [sort, reverse].includes(now) && (now.startsWith('-') ? 'descending' : 'ascending');
  const href = here({ [`${list}.sort`]: now === sort ? reverse : sort, [`${list}.from`]: '' });
  return el('th', { scope: 'col', class: `sortable ${kind ?? ''}`, 'aria-sort': direction }, el('a', { href }, title));
}

// pager says which rows of how many are shown. pageAt returns the parameters of the page
// that starts at a row, or nothing if there is no way to it.
export function pager(list, { rows, from, total }, size, pageAt = (row) => ({ [`${list}.from`]: row })) {
  if (total <= rows.length && from === 0) return false;
  const last = Math.floor((total - 1) / size) * size;
  const step = (text, page) => el('a', page ? { href: here(page) } : { 'tabindex': -1, 'role': 'link', 'aria-disabled': 'true' }, text);
  return el('nav', { 'class': 'pager', 'aria-label': `Pages of ${list}` },
    faint(rows.length ? `${number(from + 1)}–${number(from + rows.length)} of ${number(total)}` : `${number(total)} in all`),
    step('First', from > 0 && pageAt(0)), step('Previous', from > 0 && pageAt(Math.max(from - size, 0))),
    step('Next', from < last && pageAt(from + size)), step('Last', from < last && pageAt(last)));
}

// gaps says what an answer from the journal lacks.
export const gaps = ({ omitted, unreachable }) => [
  omitted > 0 && note(`The journal had no room for ${count(omitted, 'more move')}, which may belong here.`),
  unreachable && note(`This lacks what ${unreachable.map((u) => u.replica).join(', ')} would say.`),
];
