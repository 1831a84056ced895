// @ts-check
// What a case of the scoreboard consists of. Its truth comes from the service's source, never from memtrace's answer.

/**
 * A service that is running for one case.
 * @typedef {object} Instance
 * @property {string} folder Holds its files and sockets.
 * @property {{uid?: number, gid?: number}} user Whom it runs as.
 * @property {number} pid Its first process, once it has started.
 * @property {import("../clean-up.js").Context} context Takes what must be done when the case ends.
 */

/**
 * @typedef {object} Service
 * @property {(instance: Instance, settings: string[]) => string[]} setUp Writes its files and returns its command.
 * @property {(instance: Instance) => Promise<boolean>} isReady
 * @property {(instance: Instance) => Promise<number>} usedBytes Its memory, as measured without memtrace.
 * @property {NodeJS.Signals} stopSignal Asks for an orderly shutdown.
 */

/**
 * @typedef {object} Case
 * @property {string} name
 * @property {Service} service
 * @property {string[]} [settings]
 * @property {boolean} [isAttached] The recorder attaches under load, and does not launch the service.
 * @property {string} [heapSample] The recorder's `--heap-sample`.
 * @property {boolean} [isKilled] The service ends by SIGKILL.
 * @property {(instance: Instance) => Promise<unknown>} [prepare] Runs before the load.
 * @property {(instance: Instance, seconds: number) => Promise<number | void>} load
 *   Returns the process that holds the cause, where the service has several.
 * @property {(string | RegExp)[]} [cause] The functions that the first finding may name. A healthy case has none.
 */

/**
 * What is known of a run besides its trace.
 * @typedef {object} Observations
 * @property {number[]} usedBytes Read at even intervals while the load was recorded.
 * @property {number} [culprit] The process that holds the cause.
 */

export {};
