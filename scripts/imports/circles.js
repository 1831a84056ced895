// Finds circles of imports, between files and between folders.

/**
 * Both ends are a module's path, such as `["query", "stacks"]`.
 * @typedef {{ from: string[], to: string[], description: string }} Import
 */

/**
 * An import counts between the two neighbours under which its ends lie, so that `a/x -> b/y` and `b/z -> a/w` make a
 * circle of folders although no file is in one. A folder's own file, its `mod.rs`, is a neighbour of its children.
 * @param {Import[]} imports
 * @returns {Map<string, Map<string, string>>} for each node, the nodes that it imports and an example of why
 */
function graphOf(imports) {
  const graph = new Map();
  for (const { from, to, description } of imports) {
    let shared = 0;
    while (shared < from.length && from[shared] === to[shared]) shared++;
    const nodeOf = (/** @type {string[]} */ path) => [...path.slice(0, shared), path[shared] ?? ""].join("/");
    if (!graph.has(nodeOf(from))) graph.set(nodeOf(from), new Map());
    graph.get(nodeOf(from)).set(nodeOf(to), description);
  }
  return graph;
}

/**
 * @param {Import[]} imports
 * @returns {string[][]} the imports along each circle; none if and only if all imports run one way
 */
export function findCircles(imports) {
  const graph = graphOf(imports);
  /** @type {string[][]} */
  const circles = [];
  const finished = new Set();
  /** @type {{ node: string, description: string }[]} */
  const path = [];
  const visit = (/** @type {string} */ node) => {
    const start = path.findIndex((step) => step.node === node);
    if (start >= 0) circles.push(path.slice(start).map((step) => step.description));
    if (start >= 0 || finished.has(node)) return;
    for (const [next, description] of graph.get(node) ?? []) {
      path.push({ node, description });
      visit(next);
      path.pop();
    }
    finished.add(node);
  };
  for (const node of graph.keys()) visit(node);
  return circles;
}
