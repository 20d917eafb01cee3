// Several processes share matchmaking through Valkey, at $VALKEY, so the pod that answers need not own the room.
const http = require('node:http')

// Colyseus writes the head before it knows the room, so the head waits for the body here.
function claimRoom(request, response) {
  if (request.method !== 'POST') return
  const { writeHead, write } = response
  response.writeHead = (status, headers) => {
    response.writeHead = writeHead
    response.statusCode = status
    response.setHeaders(new Headers(headers))
  }
  response.write = (body) => {
    const { room } = JSON.parse(body)
    if (room) response.setHeader('Limpet-Claim', `"${room.roomId}";pod="${room.metadata.pod}"`)
    return write.call(response, body)
  }
}

exports.serve = async (pod, ip, port) => {
  const { Room, Server, matchMaker } = require('@colyseus/core')
  const server = http.createServer()
  const colyseus = new Server({
    transport: new (require('@colyseus/ws-transport').WebSocketTransport)({ server, pingInterval: 0 }),
    presence: new (require('@colyseus/redis-presence').RedisPresence)(`redis://${process.env.VALKEY}`),
    driver: new (require('@colyseus/redis-driver').RedisDriver)(`redis://${process.env.VALKEY}`),
    gracefullyShutdown: false,
    greet: false,
    // Any live process, so that most rooms are not on the pod that answers.
    async selectProcessIdToCreateRoom() {
      const channels = await matchMaker.presence.channels('p:*')
      return channels[Math.floor(Math.random() * channels.length)].slice('p:'.length)
    },
  })
  server.prependListener('request', claimRoom)
  server.keepAliveTimeout = 0
  colyseus.define('game', class extends Room {
    async onCreate() {
      this.onMessage('question', (client) => client.send('answer', pod))
      await this.setMetadata({ pod })
    }
  })
  await colyseus.listen(port, ip)
}

const ask = (room) => new Promise((done) => {
  room.onMessage('answer', done)
  room.send('question')
})

// A player stays in the room. At each question a second one joins it by its id.
exports.open = async (addr) => {
  const client = new (require('colyseus.js').Client)(`ws://${addr}`)
  const room = await client.create('game')
  const closeCodes = []
  room.onLeave((code) => closeCodes.push(code))
  return {
    closeCodes,
    async ask() {
      if (closeCodes.length > 0) throw new Error('disconnected')
      const visit = await client.joinById(room.roomId)
      const [stays, comes] = await Promise.all([ask(room), ask(visit)])
      await visit.leave()
      if (stays !== comes) throw new Error(`split between ${stays} and ${comes}`)
      return stays
    },
    close: () => closeCodes.length > 0 || room.leave(),
  }
}
