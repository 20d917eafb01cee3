const http = require('node:http')
const listen = require('./listen')

module.exports = (transports) => ({
  serve(pod, ip, port) {
    const server = http.createServer()
    new (require('socket.io').Server)(server).on('connection', (socket) => socket.on('pod', (reply) => reply(pod)))
    return listen(server, ip, port)
  },

  // It does not reconnect, so that a lost session shows.
  async open(addr) {
    const socket = require('socket.io-client').io(`http://${addr}`, { transports, forceNew: true, reconnection: false })
    await new Promise((done, fail) => socket.on('connect', done).on('connect_error', fail))
    const { engine } = socket.io
    if (transports.includes('websocket') && engine.transport.name !== 'websocket') {
      await new Promise((done, fail) => engine.on('upgrade', done).on('upgradeError', fail))
    }
    return {
      ask: () => socket.connected ? socket.emitWithAck('pod') : Promise.reject(new Error('disconnected')),
      close: () => { socket.disconnect() },
    }
  },
})
