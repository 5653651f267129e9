// Pans and zooms a picture within the canvas.

const ZOOM_STEP = 1.25;
const LARGEST_FIT = 1.08;
const SMALLEST_READABLE = 0.62;
const READABLE = 0.85;

class Viewport {
  /** @type {SVGSVGElement | null} */
  #svg = null;
  /** @type {Element | null} */
  #focus = null;
  #place = { x: 0, y: 0, scale: 1 };
  #isMoved = false;

  /** @param {HTMLElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    // Also the first sight of the canvas: a hidden tab, or a cell that is off screen, has no size until then.
    new ResizeObserver(() => this.#isMoved || this.#open()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => event.button === 0 && this.#drag(event));
  }

  /**
   * @param {SVGSVGElement | null} svg
   * @param {Element | null} focus the node to open on, if the whole would be too small to read
   */
  show(svg, focus) {
    this.#svg = svg;
    this.#focus = focus;
    this.#open();
  }

  fit() {
    if (!this.#svg) return;
    const [width, height] = [this.#svg.width.baseVal.value, this.#svg.height.baseVal.value];
    const { clientWidth, clientHeight } = this.canvas;
    const scale = Math.min(LARGEST_FIT, clientWidth / width, clientHeight / height);
    this.#moveTo((clientWidth - scale * width) / 2, (clientHeight - scale * height) / 2, scale);
  }

  /**
   * @param {number} right
   * @param {number} down
   */
  pan(right, down) {
    this.#moveTo(this.#place.x + right, this.#place.y + down, this.#place.scale);
  }

  /** @param {number} factor */
  zoom(factor, aboutX = this.canvas.clientWidth / 2, aboutY = this.canvas.clientHeight / 2) {
    const { x, y, scale } = this.#place;
    const by = Math.min(4, Math.max(0.03, scale * factor)) / scale;
    this.#moveTo(aboutX - by * (aboutX - x), aboutY - by * (aboutY - y), by * scale);
  }

  /**
   * Brings a node into sight at a readable size, moving nothing if it is there already.
   * @param {Element} node
   */
  reveal(node) {
    if (this.#place.scale < SMALLEST_READABLE) this.zoom(READABLE / this.#place.scale);
    const [box, frame] = [node.getBoundingClientRect(), this.canvas.getBoundingClientRect()];
    if (box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom) {
      this.pan((frame.left + frame.right - box.left - box.right) / 2, (frame.top + frame.bottom - box.top - box.bottom) / 2);
    }
  }

  #open() {
    if (!this.#svg || !this.canvas.clientWidth) return;
    this.fit();
    if (this.#focus && this.#place.scale < SMALLEST_READABLE) {
      this.zoom(READABLE / this.#place.scale);
      const [node, whole] = [this.#focus.getBoundingClientRect(), this.#svg.getBoundingClientRect()];
      const x = offsetToShow(node.x + node.width / 2 - whole.x, whole.width, this.canvas.clientWidth);
      const y = offsetToShow(node.y + node.height / 2 - whole.y, whole.height, this.canvas.clientHeight);
      this.#moveTo(x, y, READABLE);
    }
    this.#isMoved = false;
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} scale
   */
  #moveTo(x, y, scale) {
    this.#place = { x, y, scale };
    this.#isMoved = true;
    if (this.#svg) this.#svg.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    // A plain wheel scrolls the page. A pinch on a trackpad arrives with ctrlKey set.
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const frame = this.canvas.getBoundingClientRect();
    const factor = Math.min(ZOOM_STEP, Math.max(1 / ZOOM_STEP, Math.exp(-event.deltaY / 100)));
    this.zoom(factor, event.clientX - frame.left, event.clientY - frame.top);
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    const dragging = new AbortController();
    const options = { signal: dragging.signal };
    let last = start;
    /** @param {PointerEvent} event */
    const follow = (event) => {
      if (last === start && Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < 4) return;
      // Capturing only now leaves a plain click with the node under it.
      this.canvas.setPointerCapture(event.pointerId);
      this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    window.addEventListener("pointermove", follow, options);
    window.addEventListener("pointerup", () => dragging.abort(), options);
    window.addEventListener("pointercancel", () => dragging.abort(), options);
  }
}

/**
 * Along one axis: where to put a picture so that a point of it is near the middle, with no space wasted at its ends.
 * @param {number} point
 * @param {number} length of the picture
 * @param {number} room in the canvas
 */
function offsetToShow(point, length, room) {
  return length <= room ? (room - length) / 2 : Math.min(0, Math.max(room - length, room / 2 - point));
}
