import { keepDrawn, painterFor } from "./canvas.js";
import { byId, typed } from "./dom.js";
import { describeItem } from "./items.js";
import { update } from "./state.js";
import { hideTooltip } from "./tooltip.js";

const ROOT = 0;
/** @type {Record<string, [right: number, down: number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class FlameView {
  #box = byId("flame");
  #canvas = typed("flame-canvas", HTMLCanvasElement);
  /** @type {import("./items.js").Answer | undefined} */
  #answer;
  #focus = ROOT;
  #selected = "";
  /** @type {number | undefined} */
  #marked;

  constructor() {
    keepDrawn(this.#box, () => this.#layOut());
    this.#box.onscroll = () => this.#draw();
    this.#box.onkeydown = (event) => this.#press(event);
    this.#canvas.onpointermove = (event) => this.#mark(this.#callAt(event), event);
    this.#canvas.onpointerleave = (event) => this.#mark(undefined, event);
    this.#canvas.onclick = (event) => this.#zoom(this.#callAt(event));
  }

  /**
   * @param {import("./items.js").Answer | undefined} answer none hides the view
   * @param {import("./state.js").State} state
   */
  show(answer, state) {
    if (answer !== this.#answer) this.#marked = undefined;
    [this.#answer, this.#selected] = [answer, state.function ?? ""];
    this.#focus = answer?.explorer.callOf(state.zoom ?? "") ?? ROOT;
    this.#box.hidden = !answer;
    this.#layOut();
  }

  #layOut() {
    if (!this.#answer) return;
    byId("flame-extent").style.height = `${this.#answer.explorer.layOutFlame(this.#focus, this.#box.clientWidth)}px`;
    this.#draw();
  }

  #draw() {
    this.#answer?.explorer.drawFlame(
      painterFor(this.#canvas, this.#box),
      this.#box.scrollTop,
      this.#marked,
      this.#selected,
    );
  }

  /**
   * @param {MouseEvent} event
   * @returns {number | undefined}
   */
  #callAt(event) {
    return this.#answer?.explorer.callAt(event.offsetX, event.offsetY + this.#box.scrollTop);
  }

  /**
   * @param {number | undefined} call
   * @param {{ clientX: number, clientY: number }} point
   */
  #mark(call, point) {
    const item = call && this.#answer && JSON.parse(this.#answer.explorer.describeCall(call));
    if (item && this.#answer) describeItem(point, item, this.#answer.overview);
    else hideTooltip();
    this.#canvas.style.cursor = call === undefined ? "" : "pointer";
    if (call === this.#marked) return;
    this.#marked = call;
    this.#draw();
  }

  /** @param {number | undefined} call */
  #zoom(call) {
    const explorer = this.#answer?.explorer;
    if (call === undefined || !explorer) return;
    update({ zoom: explorer.pathOf(call), function: JSON.parse(explorer.describeCall(call))?.name });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [explorer, arrow] = [this.#answer?.explorer, ARROWS[event.key]];
    if (explorer && arrow) {
      const from = this.#marked ?? this.#focus;
      const call = explorer.neighbour(from, ...arrow) ?? from;
      const [top, box] = [explorer.topOf(call) ?? 0, this.#box.getBoundingClientRect()];
      this.#box.scrollTop = Math.min(Math.max(this.#box.scrollTop, top - box.height + 40), top);
      this.#mark(call, { clientX: box.left, clientY: box.top + top - this.#box.scrollTop + 10 });
    } else if (event.key === "Enter") {
      this.#zoom(this.#marked);
    } else if (event.key === "Escape" && this.#focus !== ROOT) {
      this.#zoom(ROOT);
    } else {
      return;
    }
    event.preventDefault();
  }
}
