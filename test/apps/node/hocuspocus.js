const document = require('./document')
const listen = require('./listen')

// Its own listen() takes every address, whichever it is given.
exports.serve = (pod, ip, port) => listen(new (require('@hocuspocus/server').Server)({
  afterLoadDocument: async ({ document: doc }) => document.answerIn(doc, pod),
}).httpServer, ip, port)

exports.open = (addr, name) => document.session((closed) => {
  const provider = new (require('@hocuspocus/provider').HocuspocusProvider)({
    url: `ws://${addr}`,
    name,
    onClose: ({ event }) => closed(event.code),
  })
  return { doc: provider.document, leave: () => provider.destroy() }
})
