import { connect, createServer } from "node:net";

/** A TCP server on loopback that ends with the test. Returns its URL. */
export async function listen(context, onConnection) {
  const sockets = new Set();
  const server = createServer((socket) => {
    sockets.add(socket.on("error", () => {}));
    onConnection(socket);
  });
  await new Promise((ready) => server.listen(0, "127.0.0.1", ready));
  context.after(() => {
    server.close();
    sockets.forEach((socket) => socket.destroy());
  });
  return `http://127.0.0.1:${server.address().port}`;
}

/** A link to `url`. `up` and `down` see each piece, may take their time, and cut the connection by returning false. */
export function relay(context, url, { up = () => true, down = () => true }) {
  return listen(context, (client) => {
    const server = connect(new URL(url).port, "127.0.0.1").on("error", () => {});
    const carry = async (from, to, allows) => {
      for await (const piece of from) {
        if (!(await allows(piece))) break;
        await new Promise((written) => to.write(piece, written));
      }
    };
    const cut = () => [client, server].forEach((socket) => socket.destroy());
    Promise.race([carry(client, server, up), carry(server, client, down)]).then(cut, cut);
  });
}
