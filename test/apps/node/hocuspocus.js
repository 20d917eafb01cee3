const document = require('./document')

exports.serve = (pod, ip, port) => new (require('@hocuspocus/server').Server)({
  address: ip,
  port,
  quiet: true,
  stopOnSignals: false,
  afterLoadDocument: async ({ document: doc }) => document.answerIn(doc, pod),
}).listen()

exports.open = (addr, name) => document.session((closed) => {
  const provider = new (require('@hocuspocus/provider').HocuspocusProvider)({
    url: `ws://${addr}`,
    name,
    onClose: ({ event }) => closed(event.code),
  })
  return { doc: provider.document, leave: () => provider.destroy() }
})
