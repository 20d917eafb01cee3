const { once } = require('node:events')
const listen = require('./listen')

function broker(pod) {
  const aedes = require('aedes')()
  aedes.on('publish', ({ topic }, client) => {
    if (client && topic === 'question') aedes.publish({ topic: `answer/${client.id}`, payload: pod }, () => {})
  })
  return aedes
}

// The device connects anew for each question. Only the broker that has its session has its subscription.
const open = (scheme) => (addr, name) => {
  let subscribed = false
  return {
    async ask() {
      const client = require('mqtt').connect(`${scheme}://${addr}`, { clientId: name, clean: false, reconnectPeriod: 0 })
      try {
        const lost = new Promise((_, fail) => client.on('error', fail).on('close', () => fail(new Error('closed'))))
        const { sessionPresent } = await Promise.race([lost, once(client, 'connect').then(([connack]) => connack)])
        if (subscribed && !sessionPresent) throw new Error('the broker has no session')
        if (!subscribed) await client.subscribeAsync(`answer/${name}`, { qos: 1 })
        subscribed = true
        client.publish('question', '')
        return String((await Promise.race([lost, once(client, 'message')]))[1])
      } finally {
        await client.endAsync()
      }
    },
    close() {},
  }
}

exports.tcp = {
  serve: (pod, ip, port) => listen(require('node:net').createServer(broker(pod).handle), ip, port),
  open: open('mqtt'),
}

exports.websocket = {
  serve(pod, ip, port) {
    const { WebSocketServer, createWebSocketStream } = require('ws')
    const aedes = broker(pod)
    const server = require('node:http').createServer()
    new WebSocketServer({ server }).on('connection', (socket, request) => aedes.handle(createWebSocketStream(socket), request))
    return listen(server, ip, port)
  },
  open: open('ws'),
}
