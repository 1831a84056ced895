// Finds which files of a crate import which, from the text alone.
//
// A path such as `crate::Error` is followed through re-exports to the file that defines the item. A re-export is not
// itself an import, so a `mod.rs` may offer its children's items. Test code may use anything, and is left out.

/**
 * @typedef {{ path: string[], name: string, isPublic: boolean }} Use
 * @typedef {{ file: string, path: string[], uses: Use[], body: string }} Module
 * @typedef {import("./circles.js").Import} Import
 */

const COMMENT_OR_LITERAL = /\/\/.*|\/\*[^]*?\*\/|\b[bc]?r(#*)"[^]*?"\1|"(?:\\[^]|[^"\\])*"|'(?:\\.[^']*|[^'\\])'/gu;
const TEST_ITEM = /#\[cfg\((?:all\()?test\b[^\]]*\]([^;{]*)([;{])/;
const USE = /(\bpub(?:\([^)]*\))?\s+)?\buse\s+([^;<]+);/g;

/**
 * @param {string} text
 * @param {number} start just after an opening brace
 * @returns {number} just after the brace that closes it
 */
function endOfBlock(text, start) {
  let end = start;
  for (let depth = 1; depth > 0 && end < text.length; end++) {
    if (text[end] === "{") depth++;
    if (text[end] === "}") depth--;
  }
  return end;
}

/**
 * @param {string} source
 * @returns {{ code: string, testModules: string[] }} the code without comments, literals and tests
 */
function productionCode(source) {
  let code = source.replace(COMMENT_OR_LITERAL, " ");
  const testModules = [];
  for (let item; (item = TEST_ITEM.exec(code));) {
    const [whole, head = "", opener] = item;
    const end = item.index + whole.length;
    testModules.push(...(head.match(/(?<=\bmod )\w+/) ?? []));
    code = code.slice(0, item.index) + code.slice(opener === "{" ? endOfBlock(code, end) : end);
  }
  return { code, testModules };
}

/**
 * Flattens `a::{b, c::{self, d as e}}` into one entry for each name.
 * @param {string} tree
 * @param {boolean} isPublic
 * @returns {Use[]}
 */
function parseUse(tree, isPublic) {
  /** @type {Use[]} */
  const uses = [];
  /** @type {string[][]} */
  const prefixes = [];
  for (const [, text = "", delimiter] of `${tree},`.matchAll(/([^{},]*)([{},])/g)) {
    const [written = "", alias] = text.trim().split(/\s+as\s+/);
    const path = [...(prefixes.at(-1) ?? []), ...written.split("::").filter(Boolean)];
    if (delimiter === "{") {
      prefixes.push(path);
      continue;
    }
    if (path.at(-1) === "self") path.pop();
    if (written) uses.push({ path, name: alias ?? path.at(-1) ?? "", isPublic });
    if (delimiter === "}") prefixes.pop();
  }
  return uses;
}

/**
 * @param {string} body
 * @param {string} name
 * @returns {boolean}
 */
function defines(body, name) {
  return new RegExp(`\\b(?:struct|enum|union|type|trait|fn|const|static|mut|mod)\\s+${name}\\b`).test(body);
}

/**
 * @param {string[]} module
 * @param {string} name one part of a path that is written there
 * @returns {string[]} the module that it names, if there is such a one
 */
function step(module, name) {
  if (name === "crate") return [];
  if (name === "self") return module;
  if (name === "super") return module.slice(0, -1);
  return [...module, name];
}

export class Crate {
  /** @type {Map<string, Module>} */
  #modules = new Map();

  /** @param {Map<string, string>} sources the text of each file, by its path below `src/` */
  constructor(sources) {
    const tests = [];
    for (const [file, source] of sources) {
      const path = file
        .replace(/(^(lib|main)|\/mod)?\.rs$/, "")
        .split("/")
        .filter(Boolean);
      const { code, testModules } = productionCode(source);
      const uses = [...code.matchAll(USE)].flatMap(([, visibility, tree = ""]) => parseUse(tree, Boolean(visibility)));
      tests.push(...testModules.map((name) => [...path, name].join("/")));
      // Where a crate has both, the program only calls the library, which is the root of the other files.
      if (file === "main.rs" && sources.has("lib.rs")) continue;
      this.#modules.set(path.join("/"), { file, path, uses, body: code.replace(USE, " ") });
    }
    for (const key of this.#modules.keys()) {
      if (tests.some((test) => `${key}/`.startsWith(`${test}/`))) this.#modules.delete(key);
    }
  }

  /** @returns {Import[]} */
  imports() {
    return [...this.#modules.values()].flatMap((module) => {
      const isUsedHere = (/** @type {Use} */ { isPublic, name }) =>
        !isPublic || (name !== "*" && new RegExp(`\\b${name}\\b`).test(module.body));
      const written = module.body.match(/(?<![:\w])\w+(?:::\w+)+/g) ?? [];
      const paths = [
        ...module.uses.filter(isUsedHere).map(({ path }) => path),
        ...written.map((text) => text.split("::")),
      ];
      return paths.flatMap((path) => {
        const target = this.#resolve(module, path);
        if (!target?.isItem || target.module === module) return [];
        return [{ from: module.path, to: target.module.path, description: `${module.file} uses ${path.join("::")}` }];
      });
    });
  }

  /**
   * A method needs no import, so a type whose methods are spread over files would hide its circles.
   * @returns {{ file: string, type: string }[]} the inherent `impl` blocks that stand apart from their type
   */
  strayImpls() {
    return [...this.#modules.values()].flatMap(({ file, body }) =>
      [...body.matchAll(/^impl(?:<(?:->|[^<>]|<[^<>]*>)*>)? (?:\w+::)*(\w+)([^{]*)\{/gm)]
        .filter(([, type = "", rest = ""]) => !/\sfor\s/.test(rest) && !defines(body, type))
        .map(([, type = ""]) => ({ file, type })),
    );
  }

  /**
   * @param {Module} start
   * @param {string[]} path
   * @param {Set<Use>} followed the `use` lines on the way here, none of which may be followed twice
   * @returns {{ module: Module, isItem: boolean } | undefined} nothing if the path leads out of the crate
   */
  #resolve(start, path, followed = new Set()) {
    let module = start;
    for (const [index, name] of path.entries()) {
      const next = this.#modules.get(step(module.path, name).join("/"));
      if (next) {
        module = next;
        continue;
      }
      if (name === "*") return { module, isItem: true };
      const open = module.uses.filter((use) => !followed.has(use));
      const use = open.find((use) => use.name === name);
      if (use) return this.#resolve(module, [...use.path, ...path.slice(index + 1)], new Set([...followed, use]));
      if (defines(module.body, name)) return { module, isItem: true };
      for (const glob of open.filter((use) => use.name === "*")) {
        const through = [...glob.path.slice(0, -1), ...path.slice(index)];
        const target = this.#resolve(module, through, new Set([...followed, glob]));
        if (target && (!target.isItem || defines(target.module.body, name))) return target;
      }
      // A macro may have defined it. As a path's first name, it is rather another crate's.
      return index === 0 ? undefined : { module, isItem: true };
    }
    return { module, isItem: false };
  }
}
