const { once } = require('node:events')

// Idle connections stay open, so that none closes just as a request is sent on it.
module.exports = (server, ip, port) => {
  server.keepAliveTimeout = 0
  return once(server.listen(port, ip), 'listening')
}
