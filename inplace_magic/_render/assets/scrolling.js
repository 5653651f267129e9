// Brings the cause and the best fix into the window. A notebook would show the end of the output, or another cell.

// These count frames, which do not pass while the browser's tab is hidden.
/** How long a notebook may go on scrolling by itself once a cell has ended. */
const SETTLING_FRAMES = 60;
/** How long to wait for the end of a cell, which may run on for hours after a report. */
const MOST_FRAMES = 300;
/** The height that Colab gives an output, which is left to the traceback and to what the cell printed. */
const COLAB_OUTPUT_PX = 1000;

/**
 * Keeps the answer in the window while its cell ends, unless the user is busy elsewhere.
 * A report in a notebook that was only opened moves nothing, since its cell is not running.
 * @param {HTMLElement} host
 * @param {HTMLElement} report
 */
async function showAnswer(host, report) {
  const cell = cellAround(host);
  const answer = report.querySelector(".joint, .chapter .answer");
  if (!cell || !answer || promptOf(cell) !== "*" || isWritingElsewhere(cell)) return;
  const headline = one(report, ".chapter .heading");

  const holding = new AbortController();
  for (const type of ["wheel", "pointerdown", "keydown"]) {
    window.addEventListener(type, () => holding.abort(), { capture: true, passive: true, signal: holding.signal });
  }
  // The upper part comes last, so that it wins where both do not fit.
  const parts = answer.matches(".joint") ? [headline, answer] : [answer, headline];
  let lastFrame = SETTLING_FRAMES;
  for (let frame = 0; frame < lastFrame && !holding.signal.aborted; frame += 1) {
    if (promptOf(cell) === "*") lastFrame = Math.min(frame + SETTLING_FRAMES, MOST_FRAMES);
    for (const part of parts) part.scrollIntoView({ block: "nearest", behavior: "instant" });
    await new Promise(requestAnimationFrame);
  }
  holding.abort();
}

/**
 * Whether the cursor is in the text of another cell. The empty cell that Shift+Enter adds does not count.
 * @param {Element} cell
 */
function isWritingElsewhere(cell) {
  const other = document.activeElement?.closest(".cm-editor, .CodeMirror")?.closest(".jp-Cell, .cell");
  return Boolean(other && other !== cell && editorOf(other)?.read());
}

/**
 * Colab scrolls a tall output to its end, unless the output asks for more room.
 * @param {HTMLElement} host
 */
function askColabForRoom(host) {
  const output = colab()?.output;
  if (!output?.setIframeHeight) return;
  const ask = () => output.setIframeHeight(0, true, { maxHeight: host.offsetHeight + COLAB_OUTPUT_PX });
  new ResizeObserver(ask).observe(host);
}
