// What the report knows of the page around it: Jupyter's cells and editors, Colab's frame, and the panel.
// Each selector names the part in JupyterLab and Notebook 7, and then in the classic notebook.

const CODE_CELL = ".jp-CodeCell, .code_cell";
const FRAMES_TO_DRAW = 4;

/**
 * @typedef {object} CodeCell
 * @property {Element} node
 * @property {Editor} editor
 * @property {string | undefined} prompt
 */

/**
 * @typedef {object} Editor
 * @property {() => string} read
 * @property {(text: string) => void} write as one step that the user can undo
 * @property {boolean} isReadOnly
 */

/**
 * The running notebook that shows the report. An export has the same names, but for `lm-Widget` and `notebook_app`.
 * @param {Element} host
 */
function notebookOf(host) {
  return host.closest(".lm-Widget.jp-Notebook, .notebook_app #notebook-container");
}

/**
 * The code cells of the notebook that shows the report.
 * @param {Element} host
 */
async function codeCellsAround(host) {
  const notebook = notebookOf(host);
  if (!notebook) return [];
  /** @type {Map<Element, CodeCell>} */
  const cells = new Map();
  const collect = () => {
    for (const node of all(notebook, CODE_CELL)) {
      const editor = editorOf(node);
      if (editor) cells.set(node, { node, editor, prompt: promptOf(node) });
    }
  };
  collect();
  // In its "full" windowing mode, JupyterLab keeps only the editors near the window in the page.
  const scroller = notebook.querySelector(".jp-WindowedPanel-outer");
  if (scroller && cells.size < all(notebook, CODE_CELL).length) await scrollThrough(scroller, collect);
  return [...cells.values()];
}

/**
 * Calls `look` at each screenful, and then scrolls back.
 * @param {Element} scroller
 * @param {() => void} look
 */
async function scrollThrough(scroller, look) {
  const start = scroller.scrollTop;
  for (let top = 0; scroller.clientHeight && top < scroller.scrollHeight; top += scroller.clientHeight) {
    scroller.scrollTop = top;
    for (let frame = 0; frame < FRAMES_TO_DRAW; frame += 1) await new Promise(requestAnimationFrame);
    look();
  }
  scroller.scrollTop = start;
}

/** @param {Element} part */
function cellAround(part) {
  return part.closest(CODE_CELL);
}

/**
 * What stands in the brackets beside a cell: its execution count, or "*" while it runs.
 * @param {Element} cell
 */
function promptOf(cell) {
  return cell.querySelector(".jp-InputPrompt, .input_prompt")?.textContent?.match(/\[(.*)\]/)?.[1];
}

/**
 * The cell's CodeMirror. The page shows only some lines of a long cell, so the text must come from the editor.
 * @param {Element} cell
 * @returns {Editor | null}
 */
function editorOf(cell) {
  const node = /** @type {any} */ (cell.querySelector(".cm-content, .CodeMirror"));
  const version5 = node?.CodeMirror;
  if (version5) {
    return {
      read: () => version5.getValue(),
      write: (text) => version5.replaceRange(text, { line: 0, ch: 0 }, { line: version5.lineCount(), ch: 0 }),
      isReadOnly: version5.isReadOnly(),
    };
  }
  // As `EditorView.findFromDOM` does, which a page's script cannot import. Older releases call it `cmView`.
  const view = (node?.cmTile ?? node?.cmView)?.view;
  if (!view) return null;
  return {
    read: () => view.state.doc.toString(),
    write: (text) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: text } }),
    isReadOnly: view.state.readOnly,
  };
}

/** What Colab offers to the scripts in an output's frame; undefined on other pages. */
function colab() {
  return /** @type {any} */ (window).google?.colab;
}

/**
 * @param {Element} host
 * @returns {HTMLElement | null}
 */
function panelAround(host) {
  return host.closest(".inplace-magic-panel");
}

/**
 * Chooses a fold in the panel's dropdown, which tells the kernel.
 * @param {Element} host
 * @param {HTMLElement} button
 */
function requestUnfolding(host, button) {
  const dropdown = panelAround(host)?.querySelector(".inplace-magic-unfold select");
  if (!(dropdown instanceof HTMLSelectElement)) return;
  dropdown.selectedIndex = Number(button.dataset.fold) + 1;
  dropdown.dispatchEvent(new Event("change", { bubbles: true }));
}
