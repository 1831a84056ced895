// A real PostgreSQL and a real S3 server, on loopback.

import { createHash } from "node:crypto";
import { chownSync, cpSync, existsSync, mkdirSync, readdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";

import { output, root, run, scratch, start, until } from "./programs.js";

const KEYS = { AWS_ACCESS_KEY_ID: "memtrace", AWS_SECRET_ACCESS_KEY: "only-for-tests", AWS_REGION: "us-east-1" };
export const postgres = (name) => join("/usr/lib/postgresql", readdirSync("/usr/lib/postgresql").at(-1), "bin", name);

export async function freePort() {
  const probe = createServer();
  await new Promise((ready) => probe.listen(0, "127.0.0.1", ready));
  const { port } = probe.address();
  await new Promise((closed) => probe.close(closed));
  return port;
}

/** A server that can be killed and started again. */
async function restartable(context, command, options, isReady) {
  const service = {
    async start() {
      service.running = start(context, command, options);
      await until(command[0], isReady);
    },
  };
  await service.start();
  return service;
}

/** A folder with a key and a certificate for 127.0.0.1, under MinIO's names, and the authority that signed it. */
export function makeCertificates() {
  const cwd = scratch("certificates");
  mkdirSync(cwd);
  const make = (words) =>
    output(`openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 ${words}`.split(" "), { cwd });
  make("-subj /CN=authority -keyout authority.key -out authority.crt");
  const extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
  make(`-subj /CN=server -CA authority.crt -CAkey authority.key ${extensions} -keyout private.key -out public.crt`);
  return cwd;
}

async function startDatabase(context, certificates) {
  const [folder, port] = [scratch("postgres"), await freePort()];
  // It refuses to run as root.
  const user = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
  mkdirSync(folder, { mode: 0o700 });
  if (user.uid) chownSync(folder, user.uid, user.gid);
  output(
    [postgres("initdb"), "-D", folder, "-U", "memtrace", "--auth=trust", "--no-sync", "-E", "UTF8", "--locale=C.UTF-8"],
    user,
  );
  const command = [postgres("postgres"), "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "-N", 300];
  for (const [name, setting] of certificates
    ? [
        ["private.key", "ssl_key_file"],
        ["public.crt", "ssl_cert_file"],
      ]
    : []) {
    cpSync(join(certificates, name), join(folder, name));
    if (user.uid) chownSync(join(folder, name), user.uid, user.gid);
    command.push("--ssl=on", `--${setting}=${name}`);
  }
  const service = await restartable(
    context,
    command,
    user,
    () => run([postgres("pg_isready"), "-h", "127.0.0.1", "-p", port]).status === 0,
  );
  // Its children have process groups of their own, so it must end them itself.
  service.stop = () => service.running.child.kill("SIGQUIT") && service.running.ended;
  return Object.assign(service, { url: `postgres://memtrace@127.0.0.1:${port}` });
}

async function startStore(context, certificates) {
  const [folder, url] = [scratch("s3"), `${certificates ? "https" : "http"}://127.0.0.1:${await freePort()}`];
  mkdirSync(join(folder, "fleet"), { recursive: true });
  const env = {
    PATH: `${process.env.PATH}:${join(root, "target/s3-server/bin")}`,
    HOME: scratch("home"),
    MINIO_ROOT_USER: KEYS.AWS_ACCESS_KEY_ID,
    MINIO_ROOT_PASSWORD: KEYS.AWS_SECRET_ACCESS_KEY,
    MINIO_BROWSER: "off",
    MINIO_UPDATE: "off",
  };
  const isReady = () => run(["curl", "-fsk", "--noproxy", "*", `${url}/minio/health/cluster`]).status === 0;
  const service = await restartable(
    context,
    ["minio", "server", "--address", new URL(url).host, ...(certificates ? ["--certs-dir", certificates] : []), folder],
    { env },
    isReady,
  );
  return Object.assign(service, { url, folder, stop: () => service.running.kill() });
}

/** `places` can be passed on to other processes. */
export async function startFleet(context, certificates) {
  const [database, store] = [await startDatabase(context, certificates), await startStore(context, certificates)];
  return { database, store, places: { database: database.url, store: store.url, folder: store.folder } };
}

/** A database and a prefix of its own for each name. */
export function storageIn(places, name) {
  const id = `t${createHash("sha256").update(name).digest("hex").slice(0, 12)}`;
  const url = `${places.database}/${id}`;
  // The status is ignored, since the database exists already when a server is restarted.
  run([postgres("psql"), "-X", `${places.database}/postgres`, "-c", `CREATE DATABASE ${id}`]);
  const endpoint = {
    AWS_ENDPOINT: places.store,
    AWS_ALLOW_HTTP: String(places.store.startsWith("http:")),
    no_proxy: "*,127.0.0.1",
    NO_PROXY: "*,127.0.0.1",
  };
  // MinIO keeps an entry for each object.
  const folder = (kind) => join(places.folder, "fleet", id, kind);
  return {
    env: { MEMTRACE_DATABASE: url, MEMTRACE_STORE: `s3://fleet/${id}`, ...KEYS, ...endpoint },
    sql: (text) => output([postgres("psql"), "-XAtq", url, "-c", text]).trim(),
    blobs: (kind) => (existsSync(folder(kind)) ? readdirSync(folder(kind)) : []),
  };
}
