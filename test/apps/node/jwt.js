const http = require('node:http')
const { randomUUID } = require('node:crypto')
const { SignJWT, jwtVerify } = require('jose')
const listen = require('./listen')

const secret = Buffer.from('a secret of thirty-two bytes, too')

exports.serve = (pod, ip, port) => listen(http.createServer((request, response) => {
  jwtVerify(request.headers.authorization?.replace('Bearer ', ''), secret)
    .then(() => response.end(pod), (error) => response.writeHead(401).end(error.message))
}), ip, port)

// Each request is another user of the tenant, with another token.
exports.open = (addr, tenant) => ({
  async ask() {
    const token = await new SignJWT({ sub: randomUUID(), tenant }).setProtectedHeader({ alg: 'HS256' }).sign(secret)
    const response = await fetch(`http://${addr}/`, { headers: { authorization: `Bearer ${token}` } })
    const text = await response.text()
    if (!response.ok) throw new Error(`${response.status} ${text}`)
    return text
  },
  close() {},
})
