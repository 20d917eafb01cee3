// One pod: node server.js POD IP APP=PORT...
const [pod, ip, ...apps] = process.argv.slice(2)

process.on('SIGTERM', () => process.exit(0))
Promise.all(apps.map(async (arg) => {
  const [app, port] = arg.split('=')
  await require('./apps')[app]().serve(pod, ip, Number(port))
})).then(() => console.log('serving'))
