// The list of findings, errors first.
import { el } from './dom.js';
import { badge, faint, note, pager, section } from './parts.js';
import { count } from './words.js';

function finding(f) {
  const object = f.object && `${f.object.kind} ${[f.object.namespace, f.object.name].filter(Boolean).join('/')}`;
  const place = [f.file && [f.file, f.line].filter(Boolean).join(':'), object, f.field].filter(Boolean).join(' · ');
  return el('article', { 'data-key': `${f.code} ${object} ${f.field}` },
    el('p', {}, badge(f.severity === 'error' ? 'bad' : 'warn', f.severity), ' ', el('code', {}, f.code), ' ', faint(place)),
    el('p', {}, f.cause), el('p', {}, el('strong', {}, 'Fix: '), f.fix));
}

export function findingsSection({ view: { findings }, filter }, size, title = 'Findings') {
  return section('findings', title, faint(count(findings.total, 'finding')),
    findings.total ? findings.rows.map(finding) : note(filter ? 'No finding matches.' : 'There are no findings.'), pager('findings', findings, size));
}
