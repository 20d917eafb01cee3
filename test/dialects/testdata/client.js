// Usage: node client.js URL SESSIONS
// Prints, as JSON, how many sessions each pod took from polling to a WebSocket.
const { io } = require("socket.io-client");

function session(url) {
  // withCredentials gives each client a cookie jar of its own.
  const socket = io(url, { withCredentials: true, forceNew: true, reconnection: false, timeout: 120_000 });
  const engine = socket.io.engine;
  const upgraded = new Promise((resolve) => engine.once("upgrade", resolve));
  return new Promise((resolve, reject) => {
    socket.on("connect_error", reject).on("disconnect", reject);
    engine.on("upgradeError", reject);
    socket.on("connect", () =>
      upgraded.then(() => socket.emitWithAck("who")).then((pod) => resolve(engine.transport.name === "websocket" ? pod : "failed"), reject));
  })
    .catch(() => "failed")
    .finally(() => socket.disconnect());
}

let left = Number(process.argv[3]);
const counts = {};
async function worker() {
  while (left-- > 0) {
    const pod = await session(process.argv[2]);
    counts[pod] = (counts[pod] ?? 0) + 1;
  }
}
Promise.all(Array.from({ length: 20 }, worker)).then(() => {
  console.log(JSON.stringify(counts));
  process.exit();
});
