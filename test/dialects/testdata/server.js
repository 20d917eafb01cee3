// Three Socket.IO servers that share nothing, as three pods would.
const http = require("node:http");
const { Server } = require("socket.io");

for (const pod of ["web-0", "web-1", "web-2"]) {
  const server = http.createServer();
  new Server(server).on("connection", (socket) => socket.on("who", (answer) => answer(pod)));
  server.listen(0, "127.0.0.1", () => console.log(`${pod} 127.0.0.1:${server.address().port}`));
}
