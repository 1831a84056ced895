import { Painter } from "./viewer.js";

const COLORS = `surface grid text muted accent heap rss mapped rate own library runtime kernel marker shrunk match
  frame-text frame-value running blocked more less band0 band1 band2 band3 band4 band5
  part-files part-remainder part-mappings part-heap part-allocator part-recorder`.split(/\s+/);

/**
 * Sizes a canvas to `box` at the screen's density, and returns a surface for one drawing.
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLElement} box
 * @returns {Painter}
 */
export function painterFor(canvas, box) {
  const [width, height] = [box.clientWidth, box.clientHeight];
  const [columns, rows] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== columns || canvas.height !== rows) Object.assign(canvas, { width: columns, height: rows });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });

  const context = canvas.getContext("2d");
  if (!context) throw new Error("This browser cannot draw on a canvas.");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  const style = getComputedStyle(canvas);
  const palette = Object.fromEntries(COLORS.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  return new Painter(context, width, height, JSON.stringify({ ...palette, font: `11.5px ${style.fontFamily}` }));
}

/**
 * @param {HTMLElement} box
 * @param {() => void} redraw is called when the box's size or the colour scheme changes
 */
export function keepDrawn(box, redraw) {
  new ResizeObserver(redraw).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
