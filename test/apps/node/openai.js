// The client is OpenAI's own. The server is a stand-in for a model server that keeps responses in memory.
const http = require('node:http')
const { randomUUID } = require('node:crypto')
const { json } = require('node:stream/consumers')
const { gzipSync } = require('node:zlib')
const listen = require('./listen')

function serve(pod, ip, port) {
  const stored = new Set()
  return listen(http.createServer(async (request, response) => {
    const body = await json(request)
    const send = (status, value) => response
      .writeHead(status, { 'content-type': 'application/json', 'content-encoding': 'gzip' })
      .end(gzipSync(JSON.stringify(value)))
    if (request.url.endsWith('/chat/completions')) return send(200, { choices: [{ message: { content: pod } }] })
    if (body.previous_response_id && !stored.has(body.previous_response_id)) {
      return send(404, { error: { message: `${pod} has no such response` } })
    }
    const made = { id: `resp_${randomUUID()}`, object: 'response', model: pod, output: [] }
    stored.add(made.id)
    if (!body.stream) return send(200, made)
    response.writeHead(200, { 'content-type': 'text/event-stream' })
    for (const type of ['response.created', 'response.completed']) {
      response.write(`event: ${type}\ndata: ${JSON.stringify({ type, response: made })}\n\n`)
    }
    response.end()
  }), ip, port)
}

const client = (addr) => new (require('openai').OpenAI)({ baseURL: `http://${addr}/v1`, apiKey: 'unused', maxRetries: 0 })

exports.conversation = {
  serve,
  open(addr, name) {
    const api = client(addr)
    const messages = []
    return {
      async ask() {
        messages.push({ role: 'user', content: '"conversation_id": "not this one" '.repeat(4000) })
        const answer = await api.chat.completions.create({ model: 'm', messages, metadata: { conversation_id: name } })
        return answer.choices[0].message.content
      },
      close() {},
    }
  },
}

// Every other turn is streamed.
exports.responses = {
  serve,
  open(addr) {
    const api = client(addr)
    let last
    let stream = true
    return {
      async ask() {
        stream = !stream
        const answer = await api.responses.create({ model: 'm', input: 'Go on.', previous_response_id: last?.id, stream })
        if (stream) {
          for await (const event of answer) last = event.response
        } else {
          last = answer
        }
        return last.model
      },
      close() {},
    }
  },
}
