// Holds the stock clients. A test posts {verb, app, addr, names} and gets an answer for each name.
const http = require('node:http')
const { json } = require('node:stream/consumers')
const apps = require('./apps')

const patience = 60_000
const sessions = new Map()

const verbs = {
  async open(id, app, name, addr) {
    const session = await apps[app]().open(addr, name)
    sessions.set(id, session)
    return session.ask()
  },
  ask: (id) => sessions.get(id).ask(),
  async close(id) {
    const session = sessions.get(id)
    sessions.delete(id)
    await session?.close()
    return ''
  },
}

async function run({ verb, app, addr }, name) {
  const id = `${app} ${name}`
  const answer = { name }
  let timer
  try {
    answer.pod = await Promise.race([
      verbs[verb](id, app, name, addr),
      new Promise((_, fail) => { timer = setTimeout(fail, patience, new Error('no answer')) }),
    ])
  } catch (error) {
    answer.error = String(error?.message || error?.type || error)
  }
  clearTimeout(timer)
  const codes = sessions.get(id)?.closeCodes ?? []
  return { ...answer, drops: codes.length, closeCode: codes[0] }
}

// The clients of a pod that was killed fail in the background too.
process.on('unhandledRejection', (error) => console.log('unhandled:', error?.message))
process.setMaxListeners(0)

const server = http.createServer(async (request, response) => {
  const order = await json(request)
  response.end(JSON.stringify(await Promise.all(order.names.map((name) => run(order, name)))))
})
server.keepAliveTimeout = 0
server.listen(0, '127.0.0.1', () => console.log(`listening on 127.0.0.1:${server.address().port}`))
