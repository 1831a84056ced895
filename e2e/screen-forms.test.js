// Nobody's input is lost: not to another user, to a second click, or to retention.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { acceptDialogs, hasRows, isInSight, openPage, shows } from "./support/browser.js";
import { scratch, until } from "./support/programs.js";
import { bearer, post, serve, withJson } from "./support/server.js";

async function saveNote(page, note) {
  await page.locator("#note").fill(note);
  await page.locator("#notes-save").click();
}

test("a second user's note neither drops the pin nor replaces the first note unseen", async (context) => {
  const server = await serve(context);
  const { id } = await server.settled(await server.upload("main;parse 1\n"));
  const open = async () => {
    const page = await openPage(context, `${server.url}/traces/${id}`, { failures: [409] });
    await page.locator("#notes-button").click();
    return page;
  };
  const stored = async () => server.json(`traces/${id}`).then(({ note, pinned }) => [note, pinned]);
  const [first, second] = [await open(), await open()];
  await first.locator("#pin").check();
  await saveNote(first, "  keep this one \n");
  await shows(first.locator("#note-line"), "keep this one");

  await saveNote(second, "mine");
  await shows(second.locator("#notes output"), "Someone else has changed the note to “keep this one”");
  assert.deepEqual(await stored(), ["keep this one", true]);
  assert.equal(await second.locator("#note").inputValue(), "mine");
  await saveNote(second, "keep this one; mine");
  await shows(second.locator("#note-line"), "; mine");
  assert.deepEqual(await stored(), ["keep this one; mine", true]);

  // A pin alone is no conflict, and leaves the newer note.
  await first.locator("#notes-button").click();
  await first.locator("#pin").uncheck();
  await first.locator("#notes-save").click();
  await shows(first.locator("#note-line"), "; mine");
  assert.deepEqual(await stored(), ["keep this one; mine", false]);
});

test("a form waits visibly, runs once, trims its input, and keeps it while a token is revoked", async (context) => {
  const server = await serve(context);
  const page = await openPage(context, `${server.url}/settings`);
  acceptDialogs(page);
  const create = page.getByRole("button", { name: "Create token" });
  await page.locator("#name").fill(" owner ");
  let release;
  const isReleased = new Promise((resolve) => (release = resolve));
  await page.route("**/api/v1/tokens", (route) => isReleased.then(() => route.continue()));
  await create.dblclick();
  assert.equal(await create.getAttribute("aria-disabled"), "true");
  release();
  await hasRows(page, 1);
  await isInSight(page.locator("#secret"));
  const headers = bearer(await page.locator("#secret").textContent());
  const names = async () => (await server.json("tokens", { headers })).map(({ name }) => name);
  assert.deepEqual(await names(), ["owner"]);

  await page.locator("#name").fill("old");
  await create.click();
  await hasRows(page, 2);
  await page.locator("#name").fill("guest");
  await page.locator("#role").selectOption("read");
  await page.getByRole("button", { name: "Revoke" }).click();
  await hasRows(page, 1);
  await create.click();
  await shows(page.locator("#rows tr"), "guestread");
  assert.deepEqual((await names()).sort(), ["guest", "owner"]);
});

test("retention says what it will delete, and an upload without room is refused", async (context) => {
  const server = await serve(context);
  const ids = [];
  for (const name of ["pinned", "old", "new"]) ids.push((await server.settled(await server.upload(`${name} 1\n`))).id);
  await server.json(`traces/${ids[0]}`, withJson("PATCH", { pinned: true }));
  const page = await openPage(context, `${server.url}/settings`, { failures: [507] });
  await page.locator("#gigabytes").fill("0.000001");
  page.once("dialog", (dialog) => dialog.dismiss());
  await page.locator("#save").click();
  await shows(page.locator("#retention output"), "Nothing was saved.");
  assert.deepEqual(await server.json("retention"), { max_age_days: null, max_bytes: null });

  const questions = acceptDialogs(page);
  await page.locator("#save").click();
  await shows(page.locator("#retention output"), /2 traces .* will go now.*new uploads will be refused/);
  assert.match(questions.join(), /delete 2 traces/);
  await until("the deletion", async () => (await server.ids()).length === 1);
  assert.match((await server.json("traces", post("more 1\n"), 507)).error, /of pinned traces; ask an admin to unpin/);
  await page.goto(server.url);
  await hasRows(page, 1);
  await page.locator("#file").setInputFiles({ name: "more.txt", mimeType: "text/plain", buffer: Buffer.from("f 1\n") });
  await shows(page.locator("#upload-outcome"), /more\.txt: .*no room/);
  assert.deepEqual(await server.ids(), [ids[0]]);
});

test("a dropped folder is refused by name, and the files beside it are uploaded", async (context) => {
  const server = await serve(context);
  const [file, folder] = [scratch("stacks.txt"), scratch("dumps")];
  writeFileSync(file, "main;work 1\n");
  mkdirSync(folder);
  const page = await openPage(context, server.url);
  await page.locator("#empty").waitFor();
  // A page's script cannot make the `File` of a folder, so the browser itself has to drop it.
  const devTools = await page.context().newCDPSession(page);
  const data = { items: [], files: [folder, file], dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"])
    await devTools.send("Input.dispatchDragEvent", { type, x: 400, y: 400, data });
  await shows(page.locator("#upload-outcome"), /^dumps: It cannot be read\. If it is a folder, drop the files in it/);
  await hasRows(page, 1);
});
