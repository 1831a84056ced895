// The flame graph: its scrolling, pointer and keys. Layout and drawing are in viewer-wasm/src/stacks/.

import { painterFor, redrawOnChange } from "../lib/canvas.js";
import { byId, typedById } from "../lib/dom.js";
import { ScrollTarget } from "../lib/scroll-target.js";
import { hideTooltip } from "../lib/tooltip.js";
import { updateState } from "../lib/url-state.js";
import { rowHeight } from "../viewer.js";
import { showItemTooltip } from "./stack-items.js";

/** @import { Point } from "../lib/tooltip.js" */
/** @import { State } from "../lib/url-state.js" */
/** @import { Item, Stacks } from "./stack-items.js" */

const ROOT_CALL = 0;
/** @type {Record<string, [right: number, down: number]>} */
const ARROW_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class FlameGraph {
  #box = byId("flame");
  #canvas = typedById("flame-canvas", HTMLCanvasElement);
  /** @type {Stacks | undefined} */
  #stacks;
  #zoomedCall = ROOT_CALL;
  #scrollTarget = new ScrollTarget();
  #selectedFunction = "";
  /** @type {number | undefined} The call under the pointer, or the one that the arrow keys have led to. */
  #hoveredCall;

  constructor() {
    redrawOnChange(this.#box, () => this.#layOut());
    this.#box.onscroll = () => this.#draw();
    this.#box.onkeydown = (event) => this.#onKeyDown(event);
    this.#canvas.onpointermove = (event) => this.#hover(this.#callAt(event), event);
    this.#canvas.onpointerleave = (event) => this.#hover(undefined, event);
    this.#canvas.onclick = (event) => this.#zoomTo(this.#callAt(event));
  }

  /**
   * @param {Stacks | undefined} stacks undefined hides the view
   * @param {State} state
   */
  show(stacks, state) {
    if (stacks !== this.#stacks) {
      this.#hoveredCall = undefined;
      this.#scrollTarget.reset();
    }
    this.#stacks = stacks;
    this.#selectedFunction = state.function ?? "";
    this.#zoomedCall = stacks?.explorer.callOf(state.zoom ?? "") ?? ROOT_CALL;
    this.#box.hidden = !stacks;
    this.#layOut();
    const target = this.#scrollTarget.next(state);
    if (stacks && target) this.#scrollToAny([...stacks.explorer.topsOfMatches(target.function)]);
  }

  /** @param {number[]} tops of some frames, of which the highest is brought into view unless any is in view */
  #scrollToAny(tops) {
    const { scrollTop, clientHeight } = this.#box;
    if (tops.length === 0 || tops.some((top) => top >= scrollTop && top + rowHeight() <= scrollTop + clientHeight))
      return;
    this.#box.scrollTop = tops.reduce((highest, top) => Math.min(highest, top)) - clientHeight / 2;
  }

  #layOut() {
    if (!this.#stacks) return;
    const height = this.#stacks.explorer.layOutFlame(this.#zoomedCall, this.#box.clientWidth);
    byId("flame-extent").style.height = `${height}px`;
    this.#draw();
  }

  #draw() {
    if (!this.#stacks) return;
    const painter = painterFor(this.#canvas, this.#box);
    this.#stacks.explorer.drawFlame(painter, this.#box.scrollTop, this.#hoveredCall, this.#selectedFunction);
  }

  /**
   * @param {MouseEvent} event
   * @returns {number | undefined}
   */
  #callAt(event) {
    return this.#stacks?.explorer.callAt(event.offsetX, event.offsetY + this.#box.scrollTop);
  }

  /**
   * @param {number | undefined} call
   * @returns {Item | null} null for the root too, which is no function
   */
  #itemOf(call) {
    return this.#stacks && call !== undefined ? JSON.parse(this.#stacks.explorer.describeCall(call)) : null;
  }

  /**
   * @param {number | undefined} call
   * @param {Point} point where to show its tooltip
   */
  #hover(call, point) {
    const item = this.#itemOf(call);
    if (item && this.#stacks) showItemTooltip(point, item, this.#stacks.totals);
    else hideTooltip();
    this.#canvas.style.cursor = call === undefined ? "" : "pointer";
    if (call === this.#hoveredCall) return;
    this.#hoveredCall = call;
    this.#draw();
  }

  /** @param {number | undefined} call */
  #zoomTo(call) {
    if (call === undefined || !this.#stacks) return;
    updateState({ zoom: this.#stacks.explorer.pathOf(call), function: this.#itemOf(call)?.name });
  }

  /**
   * Hovers over the call in this direction, and scrolls it into view together with the row under it.
   * @param {Stacks} stacks
   * @param {[right: number, down: number]} direction
   */
  #moveHover({ explorer }, direction) {
    const from = this.#hoveredCall ?? this.#zoomedCall;
    const call = explorer.neighbour(from, ...direction) ?? from;
    const top = explorer.topOf(call) ?? 0;
    const bounds = this.#box.getBoundingClientRect();
    this.#box.scrollTop = Math.min(Math.max(this.#box.scrollTop, top + 2 * rowHeight() - bounds.height), top);
    this.#hover(call, { clientX: bounds.left, clientY: bounds.top + top - this.#box.scrollTop + rowHeight() / 2 });
  }

  /** @param {KeyboardEvent} event */
  #onKeyDown(event) {
    const direction = ARROW_KEYS[event.key];
    if (this.#stacks && direction) this.#moveHover(this.#stacks, direction);
    else if (event.key === "Enter") this.#zoomTo(this.#hoveredCall);
    else if (event.key === "Escape" && this.#zoomedCall !== ROOT_CALL) this.#zoomTo(ROOT_CALL);
    else return;
    event.preventDefault();
  }
}
