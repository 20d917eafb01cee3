// Keeps the page up to date, and takes what the person does.
import { NoContact } from './api.js';
import { inContact, lostContact, paused, waiting } from './contact.js';
import { byId, show } from './dom.js';
import { onBeforeChanged } from './moves.js';
import { tabs } from './overview.js';
import { note } from './parts.js';
import { alarm, answering, coverage, follow, notices, replicasSection, scope } from './replicas.js';
import { current, firstPages, here, link, param } from './route.js';
import { load, viewOf } from './views.js';
import { sentence, timeZone } from './words.js';

const refreshMs = 2000;
const slowMs = 3000;
const typingMs = 150;

let typed; // Find's query, which may hold a secret and so stays in memory
let turn = 0; // of the latest refresh: the answers to earlier ones are dropped
let timer;
let drawn = false; // whether the view of this address has been shown
let place; // the view, and the filter that its link asked for

function draw(data) {
  const { view, route } = data;
  if (view.error) return lostContact('Limpet refused this page’s request.', sentence(view.error));
  follow(view);
  show('scope', scope(view));
  show('notices', notices(view));
  if (answering(view).length === 0) {
    if (!drawn || route.view === 'replicas') show('view', replicasSection(data));
    return lostContact('No replica of Limpet answers.', 'The page keeps trying. The view Replicas says why.');
  }
  show('view', viewOf(route).draw(data));
  show('coverage', coverage(view), ` Times are in ${timeZone}.`);
  drawn = true;
  return inContact(alarm(view));
}

async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  const slow = setTimeout(() => mine === turn && waiting(), slowMs);
  try {
    const data = await load({ route: current(), filter: byId('filter').value.trim(), typed });
    if (mine === turn) draw(data);
  } catch (error) {
    if (mine !== turn) return;
    if (!drawn) show('view', note('This view will appear when Limpet answers.'));
    if (error instanceof NoContact) {
      lostContact('Limpet does not answer.', 'The page keeps trying. Check that the port-forward or limpet dashboard still runs.');
    } else {
      lostContact('This page cannot show Limpet’s answer.', 'Reload it, in case Limpet has been upgraded.');
      throw error;
    }
  } finally {
    clearTimeout(slow);
    if (mine === turn && !byId('pause').checked && !document.hidden) later(refreshMs);
  }
}

function later(ms) {
  clearTimeout(timer);
  timer = setTimeout(refresh, ms);
}

// startAfresh takes the last view away, so that it is never read under the title of the next.
function startAfresh() {
  drawn = false;
  show('view', note('Loading…'));
}

function navigate() {
  const route = current();
  const shown = viewOf(route);
  const filter = param('pod') || param('only');
  if (place !== `${route.path} ${filter}`) {
    startAfresh();
    show('tabs', tabs(route));
    show('title', shown.title(route));
    document.title = `${shown.title(route)} · Limpet`;
    Object.assign(byId('filter'), { value: filter, hidden: !shown.rows });
    if (route.view !== 'find') byId('find').elements.pool.value = route.view === 'service' ? route.name : '';
    if (place !== undefined && route.view !== 'find') byId('title').focus({ preventScroll: true });
    place = `${route.path} ${filter}`;
    scrollTo(0, 0);
  }
  refresh();
}

addEventListener('hashchange', navigate);

document.addEventListener('visibilitychange', () => {
  if (document.hidden || byId('pause').checked) return;
  waiting();
  refresh();
});

byId('pause').addEventListener('change', ({ target }) => {
  if (!target.checked) {
    refresh();
    return;
  }
  clearTimeout(timer);
  if (!document.body.classList.contains('stale')) paused();
});

byId('filter').addEventListener('input', () => {
  history.replaceState(null, '', here({ ...firstPages(), pod: '', only: '' }));
  place = `${current().path} `;
  turn++;
  later(typingMs);
});

byId('view').addEventListener('change', ({ target }) => target.id === 'before' && onBeforeChanged(target));

byId('find').addEventListener('submit', (event) => {
  event.preventDefault();
  typed = Object.fromEntries(new FormData(event.target));
  typed.pool = typed.pool.trim();
  if (location.hash !== link('find')) history.pushState(null, '', link('find'));
  startAfresh();
  navigate();
});

navigate();
