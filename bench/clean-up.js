// @ts-check
// Stands in for a test's context, with which the helpers in e2e/support/ end the programs that they start.

/** @typedef {{ after: (cleanUp: () => unknown) => void }} Context */

/**
 * Runs the clean-ups that `work` has asked for when it returns or throws, and on Ctrl-C.
 * @template T
 * @param {(context: Context) => Promise<T>} work
 * @returns {Promise<T>}
 */
export async function withCleanUp(work) {
  /** @type {(() => unknown)[]} */
  const cleanUps = [];
  const cleanUpAll = () => Promise.all(cleanUps.map((cleanUp) => cleanUp()));
  // The programs have process groups of their own, which Ctrl-C does not reach.
  const interrupt = () => cleanUpAll().finally(() => process.exit(130));
  process.once("SIGINT", interrupt);
  try {
    return await work({ after: (cleanUp) => cleanUps.push(cleanUp) });
  } finally {
    process.off("SIGINT", interrupt);
    await cleanUpAll();
  }
}
