// What the two Yjs servers share: a document in which the pod answers questions.
const { randomUUID } = require('node:crypto')

exports.answerIn = (doc, pod) => {
  const answers = doc.getMap('answers')
  doc.getMap('questions').observe(({ keysChanged }) => {
    // A later transaction: the server does not echo one to the client that began it.
    setImmediate(() => keysChanged.forEach((question) => answers.has(question) || answers.set(question, pod)))
  })
}

function ask(doc) {
  const question = randomUUID()
  const answers = doc.getMap('answers')
  return new Promise((done) => {
    answers.observe(function heard() {
      if (answers.has(question)) {
        answers.unobserve(heard)
        done(answers.get(question))
      }
    })
    doc.getMap('questions').set(question, true)
  })
}

// A session is an editor who stays. At each question a second one comes by, and must find the same pod.
exports.session = (join) => {
  const closeCodes = []
  const editor = join((code) => closeCodes.push(code))
  return {
    closeCodes,
    async ask() {
      const visitor = join(() => {})
      try {
        const [stays, comes] = await Promise.all([ask(editor.doc), ask(visitor.doc)])
        if (stays !== comes) throw new Error(`split between ${stays} and ${comes}`)
        return stays
      } finally {
        visitor.leave()
      }
    },
    close: () => editor.leave(),
  }
}
