// Each application has serve(pod, ip, port) and open(addr, name), which returns a
// session: ask() gives the name of its pod, and close() ends it. They load on demand.
module.exports = {
  'mcp': () => require('./mcp').streamable,
  'mcp-sse': () => require('./mcp').sse,
  'socketio': () => require('./socketio')(['polling', 'websocket']),
  'socketio-polling': () => require('./socketio')(['polling']),
  'y-websocket': () => require('./y-websocket'),
  'hocuspocus': () => require('./hocuspocus'),
  'mqtt': () => require('./mqtt').tcp,
  'mqtt-websocket': () => require('./mqtt').websocket,
  'jwt': () => require('./jwt'),
  'conversation': () => require('./openai').conversation,
  'responses': () => require('./openai').responses,
  'colyseus': () => require('./colyseus'),
}
