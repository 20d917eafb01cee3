// The views: what each asks the server for, and which sections it shows.
import { ask } from './api.js';
import { findingsSection } from './findings.js';
import { movesQuery, movesSection } from './moves.js';
import { tiles } from './overview.js';
import { note } from './parts.js';
import { pictureSection } from './picture.js';
import { podsSection } from './pods.js';
import { replicasSection } from './replicas.js';
import { param, wholeParam } from './route.js';
import { serviceSummary, servicesSection } from './services.js';
import { storySections } from './story.js';

const wholePage = 50;
const hourMs = 3600000;

const list = (name, title, draw) => ({ title: () => title, rows: { [name]: wholePage }, draw: (data) => [draw(data, wholePage)] });

const overview = {
  title: () => 'Overview',
  rows: { services: 6, moves: 6, pods: 6, findings: 3 },
  draw(data) {
    const { rows } = this;
    return [
      tiles(data), servicesSection(data, rows.services), movesSection(data, rows.moves),
      data.view.pods.total > 0 && podsSection(data, rows.pods, data.filter ? 'Pods' : 'Pods to watch'),
      data.view.findings.total > 0 && findingsSection(data, rows.findings), replicasSection(data),
    ];
  },
};

const service = {
  title: (route) => route.name,
  rows: { pods: 15, moves: 10, findings: 5 },
  draw(data) {
    const { rows } = this;
    const findings = data.view.findings.total > 0 && findingsSection(data, rows.findings, 'Findings in this namespace');
    if (!data.view.service) {
      return [note('Limpet does not use this Service now: it has gone, or has neither a route nor affinity.'), movesSection(data, rows.moves), findings];
    }
    return [serviceSummary(data.view.service), pictureSection(data), podsSection(data, rows.pods), movesSection(data, rows.moves), findings];
  },
};

const views = new Map(Object.entries({
  service,
  services: list('services', 'Services', servicesSection),
  pods: list('pods', 'Pods', podsSection),
  moves: list('moves', 'Moves', movesSection),
  findings: list('findings', 'Findings', findingsSection),
  replicas: { title: () => 'Replicas', draw: (data) => [replicasSection(data)] },
  find: { title: () => 'Session', draw: storySections, query: ({ typed }) => typed },
  session: { title: () => 'Session', draw: storySections, query: ({ route }) => ({ kind: 'digest', value: route.name, pool: param('service') }) },
}));

export const viewOf = (route) => views.get(route.view) ?? overview;

// load asks for all that a view shows at once, so that no part is older than the rest.
// asked has the route, the filter, and what was last typed into Find.
export async function load(asked) {
  const shown = viewOf(asked.route);
  const { rows = {} } = shown;
  const paging = (name) => ({ sort: param(`${name}.sort`), from: wholeParam(`${name}.from`), count: rows[name] });
  const query = shown.query?.(asked);
  const [view, moves, story] = await Promise.all([
    ask('page/view', {
      service: shown === service ? asked.route.name : '', seconds: wholeParam('seconds'), filter: asked.filter, troubled: shown === overview,
      services: paging('services'), pods: paging('pods'), findings: paging('findings'),
    }),
    rows.moves && ask('moves', movesQuery(asked, rows.moves)),
    query && ask('why', { ...query, limit: wholeParam('limit') }),
  ]);
  const lastHour = shown === overview && view.time && await ask('moves', { since: new Date(Date.parse(view.time) - hourMs).toISOString(), limit: 1 });
  return { ...asked, view, moves, story, lastHour };
}
