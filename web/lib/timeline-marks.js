// A row of marks over the timeline. Marks that would cover one another are merged, and the last stands for them all.

/** @import { Axis } from "../viewer.js" */
/** @import { Range } from "./clock.js" */

/** @template {{ time_ns: number, kind?: string }} Item Only items of the same kind are merged. */
export class TimelineMarks {
  #container;
  #items;
  #minDistancePx;
  #markOf;
  #shownLayout = "";

  /**
   * @param {HTMLElement} container
   * @param {Item[]} items in order of time
   * @param {number} minDistancePx
   * @param {(item: Item, count: number) => HTMLElement} markOf makes the mark for the last of `count` merged items
   */
  constructor(container, items, minDistancePx, markOf) {
    this.#container = container;
    this.#items = items;
    this.#minDistancePx = minDistancePx;
    this.#markOf = markOf;
  }

  /**
   * @param {Axis} axis
   * @param {Range} view
   */
  place(axis, { start, end }) {
    // The timeline is drawn at each move of the pointer, and a mark that is replaced meanwhile would miss its click.
    const layout = JSON.stringify([start, end, axis.xOf(end)]);
    if (layout === this.#shownLayout) return;
    this.#shownLayout = layout;
    /** @type {{ item: Item, x: number, count: number }[]} */
    const groups = [];
    const visible = this.#items.filter(({ time_ns }) => start <= time_ns && time_ns <= end);
    for (const item of visible.toReversed()) {
      const x = axis.xOf(item.time_ns);
      const next = groups.findLast((group) => group.item.kind === item.kind);
      if (next && next.x - x < this.#minDistancePx) next.count++;
      else groups.push({ item, x, count: 1 });
    }
    const marks = groups.toReversed().map(({ item, x, count }) => {
      const mark = this.#markOf(item, count);
      mark.style.left = `${x}px`;
      return mark;
    });
    this.#container.replaceChildren(...marks);
  }
}
