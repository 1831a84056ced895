// Finds which ES modules import which.

import { dirname, join } from "node:path";

/**
 * Imports of types in JSDoc count too.
 * @param {Map<string, string>} sources the text of each file, by its path
 * @returns {import("./circles.js").Import[]}
 */
export function javascriptImports(sources) {
  return [...sources].flatMap(([file, source]) =>
    [...source.matchAll(/\b(?:from |import |import\()"(\.[^"]+)"/g)].map(([, target = ""]) => ({
      from: file.split("/"),
      to: join(dirname(file), target).split("/"),
      description: `${file} imports ${target}`,
    })),
  );
}
