import assert from "node:assert/strict";
import { test } from "node:test";

import { findCircles } from "./circles.js";
import { javascriptImports } from "./javascript.js";
import { Crate } from "./rust.js";

const crateOf = (files) => new Crate(new Map(Object.entries(files)));
const circlesIn = (files) => findCircles(crateOf({ "lib.rs": "", ...files }).imports());

test("two files that use each other make a circle, however the path is written", () => {
  for (const [text, path] of [
    ["use crate::a::A;", "crate::a::A"],
    ["use super::{a::{self, A as Other}};", "super::a::A"],
    ["use crate::a; fn f() { a::A::new() }", "a::A::new"],
    ["fn f() -> crate::a::A {}", "crate::a::A"],
    ["use crate::a::*;", "crate::a::*"],
    ["use crate::A;", "crate::A"],
  ]) {
    const files = { "lib.rs": "pub use a::A;", "a.rs": "use crate::b::B; struct A;", "b.rs": `${text} struct B;` };
    assert.deepEqual(circlesIn(files), [["a.rs uses crate::b::B", `b.rs uses ${path}`]]);
  }
});

test("folders make a circle even where no file is in one", () => {
  const files = {
    "a/mod.rs": "",
    "a/x.rs": "use crate::b::y::Y;",
    "a/w.rs": "struct W;",
    "b/mod.rs": "",
    "b/y.rs": "",
  };
  assert.deepEqual(circlesIn(files), []);
  assert.equal(circlesIn({ ...files, "b/z.rs": "use crate::a::w::W;" }).length, 1);
});

test("a parent may re-export a child that uses it, but not call that child", () => {
  const child = { "a/child.rs": "use super::Shared; pub fn run() {}" };
  assert.deepEqual(circlesIn({ ...child, "a/mod.rs": "pub use child::run; struct Shared;" }), []);
  assert.equal(circlesIn({ ...child, "a/mod.rs": "pub use child::run; struct Shared; fn f() { run() }" }).length, 1);
});

test("an item is followed through a re-export of everything", () => {
  const arch = { "arch/mod.rs": "pub use x86::*;", "arch/x86.rs": "pub fn now() {}" };
  const [{ to }] = crateOf({ "lib.rs": "", "a.rs": "fn f() { crate::arch::now() }", ...arch }).imports();
  assert.deepEqual(to, ["arch", "x86"]);
});

test("comments, strings and tests import nothing", () => {
  const b = `/// See [crate::a::A].
    const QUOTE: char = '"'; fn f<'a>(_: &'a str) { g("crate::a::A", r#"" crate::a::A"#) }
    #[cfg(test)] mod tests { fn f() {} use crate::a::A; }
    #[cfg(test)] mod fixtures;`;
  const files = { "a.rs": "use crate::b::f; struct A;", "b/mod.rs": b, "b/fixtures.rs": "use crate::a::A;" };
  assert.deepEqual(circlesIn(files), []);
  assert.equal(circlesIn({ ...files, "b/mod.rs": `${b} use crate::a::A;` }).length, 1);
});

test("a type's own methods stay in its file, while traits may be implemented anywhere", () => {
  const files = {
    "a.rs": "struct A<T>(T);\nimpl<T> A<T> {}",
    "b.rs": "impl<T: Into<u8>> A<T> {}\nimpl From<u8> for A<u8> {}",
  };
  assert.deepEqual(crateOf(files).strayImpls(), [{ file: "b.rs", type: "A" }]);
});

test("ES modules make circles too", () => {
  const files = { "lib/a.js": 'import { b } from "../views/b.js";', "views/b.js": "", "lib/c.js": "" };
  const circles = (files) => findCircles(javascriptImports(new Map(Object.entries(files))));
  assert.deepEqual(circles(files), []);
  assert.deepEqual(circles({ ...files, "views/b.js": '/** @type {import("../lib/c.js").C} */' }), [
    ["lib/a.js imports ../views/b.js", "views/b.js imports ../lib/c.js"],
  ]);
});
