const http = require('node:http')
const { WebSocket, WebSocketServer } = require('ws')
const document = require('./document')
const listen = require('./listen')

exports.serve = (pod, ip, port) => {
  const { setContentInitializor, setupWSConnection } = require('y-websocket/bin/utils')
  setContentInitializor(async (doc) => document.answerIn(doc, pod))
  const server = http.createServer()
  new WebSocketServer({ server }).on('connection', setupWSConnection)
  return listen(server, ip, port)
}

exports.open = (addr, name) => document.session((closed) => {
  const doc = new (require('yjs').Doc)()
  const provider = new (require('y-websocket').WebsocketProvider)(`ws://${addr}`, name, doc, { WebSocketPolyfill: WebSocket, disableBc: true })
  provider.on('connection-close', (event) => closed(event?.code))
  return { doc, leave() { provider.destroy(); doc.destroy() } }
})
