// Dialling and listening: tokens, TLS, reconnects and leaving.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { setImmediate, setTimeout } from "node:timers/promises";

import { credentials, ServerCredentials, type ServerDuplexStream, status } from "@grpc/grpc-js";
import { allow, Plugin } from "hookwire";

import { backoffMs } from "../dist/transport/dial.js";
import {
  connect,
  dialPlugin,
  FakeBroker,
  fakeClock,
  Inbox,
  Lane,
  Outcome,
  serve,
} from "./fake-broker.js";
import { temporaryFolder } from "./programs.js";

const LAUNCHED = { HOOKWIRE_DATA_DIR: "/data" };

const guard = () => new Plugin().decide("*", allow);

/** A guard each of whose calls waits until the test lets it return. */
function slowGuard() {
  const steps = new Inbox<() => void>();
  return { plugin: new Plugin().decide("*", () => new Promise<void>(steps.put)), steps };
}

/** Makes a certificate for hookwire.test and 127.0.0.1 that is its own authority. */
function certificate(t: TestContext) {
  const cwd = temporaryFolder(t);
  const request =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert " +
    "-subj /CN=test -addext subjectAltName=DNS:hookwire.test,IP:127.0.0.1";
  execFileSync("openssl", request.split(" "), { cwd, stdio: "pipe" });
  const [cert, key] = [join(cwd, "cert"), join(cwd, "key")];
  return {
    cert: readFileSync(cert),
    key: readFileSync(key),
    asAuthority: { HOOKWIRE_TLS_CA: cert },
    asIdentity: { HOOKWIRE_TLS_CERT: cert, HOOKWIRE_TLS_KEY: key },
  };
}

async function listening(t: TestContext, plugin: Plugin, env: Record<string, string> = {}) {
  const serving = serve(t, plugin, { HOOKWIRE_LISTEN: "127.0.0.1:0", ...env });
  return { address: (await serving.log.take()).replace("listening on ", ""), ...serving };
}

/** Moves a fake clock, a little at each turn of the event loop, until `promise` has settled. */
async function advanceUntil<T>(advance: (ms: number) => void, promise: Promise<T>): Promise<T> {
  const settled = promise.then(
    () => true,
    () => true,
  );
  while (!(await Promise.race([settled, setImmediate(false)]))) advance(100);
  return promise;
}

test("a wrong environment is refused, and no error quotes the token", async (t) => {
  const file = join(temporaryFolder(t), "empty");
  writeFileSync(file, "");
  const { address } = await FakeBroker.start(t);
  for (const [env, message] of [
    [{ HOOKWIRE_ADDRESS: "" }, /^HOOKWIRE_ADDRESS is not set/],
    [{ HOOKWIRE_ADDRESS: `ftp://${address}` }, /^HOOKWIRE_ADDRESS must be/],
    [{ HOOKWIRE_TOKEN: "se\ncret" }, /^the token has characters that HTTP forbids; [\w ]+$/],
    [{ HOOKWIRE_TOKEN_FILE: `${file}-not` }, /^HOOKWIRE_TOKEN_FILE: cannot read/],
    [{ HOOKWIRE_TLS_CERT: file }, /^set both of/],
    [{ HOOKWIRE_TLS_CERT: file, HOOKWIRE_TLS_KEY: file }, /must name a certificate and its key/],
    [{ HOOKWIRE_TLS_CA: file }, /^HOOKWIRE_TLS_CA: the file has no certificate/],
    [{ HOOKWIRE_LISTEN: "7443" }, /must be HOST:PORT/],
    [{ HOOKWIRE_LISTEN: "0.0.0.0:0", HOOKWIRE_TOKEN: "sesame" }, /off loopback/],
    [{ HOOKWIRE_LISTEN: "0.0.0.0:0", ...certificate(t).asIdentity }, /off loopback/],
  ] as const) {
    const served = guard().serve({ env: { HOOKWIRE_ADDRESS: address, ...env } });
    await assert.rejects(served, { name: "ServeError", message });
  }
});

test("the token comes from a file, and a refusal ends the plugin", async (t) => {
  const file = join(temporaryFolder(t), "token");
  writeFileSync(file, "sesame\n");
  for (const code of [status.UNAUTHENTICATED, status.INVALID_ARGUMENT]) {
    const { peer, served } = await connect(t, guard(), {}, { HOOKWIRE_TOKEN_FILE: file });
    const { metadata } = peer.frames as ServerDuplexStream<unknown, unknown>;
    assert.deepEqual(metadata.get("authorization"), ["Bearer sesame"]);
    peer.fail(code, "no such plugin");
    await assert.rejects(served, { message: "cannot attach to the broker: no such plugin" });
  }
});

test("the pause between attempts doubles up to its limit", () => {
  assert.deepEqual(
    [0, 1, 2, 3, 4, 5, 6, 5000].map(backoffMs),
    [15, 30, 60, 120, 240, 480, 480, 480],
  );
});

test("a plugin that was not launched dials again after a failure and after a drain", async (t) => {
  const { broker, peer } = await connect(t, guard());
  peer.fail(status.UNAVAILABLE);
  (await broker.peers.take()).fail(status.RESOURCE_EXHAUSTED);
  (await broker.accept()).drain();
  const last = await broker.accept();
  last.call(1);
  await last.expect(1, Outcome.ALLOW);
});

test("a launched plugin ends only after its drain handler, which outlasts the stream", async (t) => {
  let saves = 0;
  const plugin = guard().onDrain(async () => {
    // The stream's end arrives well within this time.
    await setTimeout(200);
    saves += 1;
  });
  const { peer, served } = await connect(t, plugin, {}, LAUNCHED);
  peer.drain();
  peer.frames.end();
  await served;
  assert.equal(saves, 1);
});

test("a launched plugin gives up after its broker has been gone for 10 s", async (t) => {
  const advance = await fakeClock(t);
  const { broker, served, log } = await connect(t, guard(), {}, LAUNCHED);
  broker.server.forceShutdown();
  await assert.rejects(advanceUntil(advance, served), /cannot attach to the broker/);
  assert.ok(performance.now() > 10_000);
  assert.match(await log.take(), /^waiting for the broker/);
});

test("a peer that accepts and stays silent is given up", async (t) => {
  const silent = createServer((socket) => t.after(() => void socket.destroy()));
  await once(silent.listen(0, "127.0.0.1"), "listening");
  t.after(() => void silent.close());
  const advance = await fakeClock(t);
  const HOOKWIRE_ADDRESS = `127.0.0.1:${(silent.address() as AddressInfo).port}`;
  const { served } = serve(t, guard(), { HOOKWIRE_ADDRESS, ...LAUNCHED });
  await assert.rejects(advanceUntil(advance, served), /no connection within 5 s/);
});

test("a plugin dials with mutual TLS, and only a broker whose certificate fits", async (t) => {
  const [own, brokers] = [certificate(t), certificate(t)];
  const pair = { cert_chain: brokers.cert, private_key: brokers.key };
  const broker = await FakeBroker.start(t, ServerCredentials.createSsl(own.cert, [pair], true));
  const env = { HOOKWIRE_ADDRESS: broker.address, ...brokers.asAuthority, ...own.asIdentity };

  for (const [wrong, why] of [
    [own.asAuthority, /self.signed/i],
    [{ HOOKWIRE_TLS_SERVER_NAME: "other.test" }, /does not match/],
  ] as const) {
    const { log, stop, served } = serve(t, guard(), { ...env, ...wrong });
    assert.match(await log.take(), why);
    stop();
    await served;
  }
  for (const right of [
    { HOOKWIRE_ADDRESS: `https://${broker.address}` },
    { HOOKWIRE_TLS_SERVER_NAME: "hookwire.test" },
  ] as const) {
    serve(t, guard(), { ...env, ...right });
    const peer = await broker.accept();
    peer.call(1);
    await peer.expect(1, Outcome.ALLOW);
  }
});

test("a plugin that listens checks the token, follows the lane, and cannot call back", async (t) => {
  const plugin = new Plugin().decide("*", (event) => event.host.note("Hi"));
  const { address } = await listening(t, plugin, { HOOKWIRE_TOKEN: "sesame" });
  assert.equal(await dialPlugin(t, address).status, status.UNAUTHENTICATED);
  const wrong = { authorization: "Bearer sesam" };
  assert.equal(await dialPlugin(t, address, wrong).status, status.UNAUTHENTICATED);

  const headers = { authorization: "Bearer sesame", "hookwire-lane": "decisions" };
  const first = dialPlugin(t, address, headers);
  assert.equal((await first.peer.hello).lane, Lane.DECISIONS);
  first.peer.call(1);
  first.peer.drain();
  assert.match((await first.peer.expect(1, Outcome.ERROR)).message, /cannot call back/);
  assert.equal(await first.status, status.OK);
  assert.equal((await dialPlugin(t, address, headers).peer.hello).lane, Lane.DECISIONS);
});

test("a plugin that listens with an authority serves only the brokers that it signed", async (t) => {
  const [own, brokers] = [certificate(t), certificate(t)];
  const { address } = await listening(t, guard(), { ...own.asIdentity, ...brokers.asAuthority });
  for (const stranger of [
    credentials.createInsecure(),
    credentials.createSsl(own.cert),
    credentials.createSsl(own.cert, own.key, own.cert),
  ]) {
    assert.equal(await dialPlugin(t, address, {}, stranger).status, status.UNAVAILABLE);
  }
  const signed = credentials.createSsl(own.cert, brokers.key, brokers.cert);
  const { peer } = dialPlugin(t, address, {}, signed);
  peer.call(1);
  await peer.expect(1, Outcome.ALLOW);
});

test("a plugin that dials leaves: it asks for a drain, and finishes its calls", async (t) => {
  const { plugin, steps } = slowGuard();
  const { peer, stop, served } = await connect(t, plugin);
  peer.call(1);
  const finish = await steps.take();
  stop();
  const { profile, leaving } = await peer.healths.take();
  assert.deepEqual([profile, leaving], ["", true]);
  peer.drain();
  peer.send({ case: "welcome", value: { features: ["leaving"] } });
  assert.equal((await peer.healths.take()).leaving, true);
  finish();
  await peer.expect(1, Outcome.ALLOW);
  await served;
});

test("a plugin that listens leaves, and takes no new stream meanwhile", async (t) => {
  const { plugin, steps } = slowGuard();
  const { address, stop, served } = await listening(t, plugin);
  const [current, older] = [dialPlugin(t, address), dialPlugin(t, address)];
  await current.peer.welcome();
  await older.peer.welcome({ features: [] });
  current.peer.call(1);
  const finish = await steps.take();
  stop();
  assert.equal((await current.peer.healths.take()).leaving, true);
  assert.equal(await older.status, status.UNAVAILABLE);
  assert.equal(await dialPlugin(t, address).status, status.UNAVAILABLE);
  current.peer.drain();
  finish();
  await current.peer.expect(1, Outcome.ALLOW);
  assert.equal(await current.status, status.OK);
  await served;
});

test("a plugin waits 10 s for its drain, and no longer", async (t) => {
  const advance = await fakeClock(t);
  const { peer, stop, served, log } = await connect(t, guard());
  stop();
  advance(9999);
  peer.call(1);
  await peer.expect(1, Outcome.ALLOW);
  advance(1);
  await served;
  assert.match(await log.take(), /not ended within 10 s/);
});

for (const [who, feature, env] of [
  ["a launched plugin", "leaving", LAUNCHED],
  ["the plugin of an older broker", "health", {}],
] as const) {
  test(`${who} stops at once`, async (t) => {
    // The clock stands still, so the plugin cannot be ending through its time limit.
    await fakeClock(t);
    const { plugin, steps } = slowGuard();
    const { peer, stop, served } = await connect(t, plugin, { features: [feature] }, env);
    peer.call(1);
    await steps.take();
    stop();
    await assert.doesNotReject(Promise.all([served, peer.ended]));
  });
}
