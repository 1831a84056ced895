// Long tables: only the rows on screen exist in the DOM.

/** As `.row` in trace.css. */
export const ROW_HEIGHT = 24;

/**
 * Makes `rows` as tall as `count` of them.
 * @param {HTMLElement} body which scrolls
 * @param {HTMLElement} rows
 * @param {number} count
 * @returns {[first: number, length: number]} those to fill it with
 */
export function rowsOnScreen(body, rows, count) {
  rows.style.height = `${count * ROW_HEIGHT}px`;
  const first = Math.min(count, Math.floor(body.scrollTop / ROW_HEIGHT));
  rows.style.paddingTop = `${first * ROW_HEIGHT}px`;
  return [first, Math.ceil(body.clientHeight / ROW_HEIGHT) + 1];
}
