const http = require('node:http')
const { randomUUID } = require('node:crypto')
const listen = require('./listen')
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`)

// One server speaks both transports, as the SDK advises while old clients exist.
function serve(pod, ip, port) {
  const { McpServer } = sdk('server/mcp')
  const { StreamableHTTPServerTransport } = sdk('server/streamableHttp')
  const { SSEServerTransport } = sdk('server/sse')
  const transports = new Map()
  const connect = (transport) => {
    const server = new McpServer({ name: pod, version: '1' })
    server.registerTool('pod', {}, () => ({ content: [{ type: 'text', text: pod }] }))
    transport.onclose = () => transports.delete(transport.sessionId)
    return server.connect(transport)
  }
  return listen(http.createServer(async (request, response) => {
    const url = new URL(request.url, 'http://pod')
    const id = request.headers['mcp-session-id'] ?? url.searchParams.get('sessionId')
    if (url.pathname === '/sse') {
      const transport = new SSEServerTransport('/messages', response)
      transports.set(transport.sessionId, transport)
      await connect(transport)
    } else if (!id) {
      const transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (born) => { transports.set(born, transport) },
      })
      await connect(transport)
      await transport.handleRequest(request, response)
    } else if (!transports.has(id)) {
      response.writeHead(404).end(`${pod} has no such session`)
    } else if (url.pathname === '/messages') {
      await transports.get(id).handlePostMessage(request, response)
    } else {
      await transports.get(id).handleRequest(request, response)
    }
  }), ip, port)
}

async function open(transport, name) {
  const client = new (sdk('client/index').Client)({ name, version: '1' })
  await client.connect(transport)
  return {
    ask: async () => (await client.callTool({ name: 'pod' })).content[0].text,
    async close() {
      try {
        await transport.terminateSession?.()
      } finally {
        await client.close()
      }
    },
  }
}

exports.streamable = {
  serve,
  open: (addr, name) => open(new (sdk('client/streamableHttp').StreamableHTTPClientTransport)(new URL(`http://${addr}/mcp`)), name),
}
exports.sse = {
  serve,
  open: (addr, name) => open(new (sdk('client/sse').SSEClientTransport)(new URL(`http://${addr}/sse`)), name),
}
