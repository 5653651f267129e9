// Everything that reaches outside the report: the clipboard, the panel's controls and the notebook's cells.

const PATIENCE_MS = 1500;

/** @param {HTMLElement} button */
function textToCopy(button) {
  return /** @type {string} */ (JSON.parse(button.dataset.copy ?? ""));
}

/** @param {HTMLElement} button */
async function copy(button) {
  const text = textToCopy(button);
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Pages served over plain HTTP, and most iframes, have only the old way. If that fails too, the text stays selected.
    const selection = showSelected(button, text);
    if (!document.execCommand("copy")) return;
    selection.remove();
    button.focus();
  }
  const label = (button.dataset.label ??= button.textContent ?? "");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = label), PATIENCE_MS);
}

/**
 * Shows the text under the button's row, selected, for the user to copy.
 * @param {HTMLElement} button
 * @param {string} text
 */
function showSelected(button, text) {
  const row = /** @type {HTMLElement} */ (button.parentElement);
  const field = make("textarea", "", text);
  field.readOnly = true;
  const selection = make("label", "by-hand", "The browser refused to copy. The text is selected: press Ctrl+C or ⌘C.", field);
  button.closest(".report")?.querySelector(".by-hand")?.remove();
  row.after(selection);
  field.focus();
  field.select();
  return selection;
}

/**
 * Keeps a key from the notebook, which would take it for a shortcut: "b" adds a cell. Saving gets through.
 * @param {KeyboardEvent} event
 */
function keepKey(event) {
  const isSave = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "s";
  if (!isSave) event.stopPropagation();
}

/**
 * Chooses a fold in the panel's dropdown, which tells the kernel.
 * @param {Element} host
 * @param {HTMLElement} button
 */
function requestUnfolding(host, button) {
  const dropdown = host.closest(".inplace-magic-panel")?.querySelector(".inplace-magic-unfold select");
  if (!(dropdown instanceof HTMLSelectElement)) return;
  dropdown.selectedIndex = Number(button.dataset.fold) + 1;
  dropdown.dispatchEvent(new Event("change", { bubbles: true }));
}

/**
 * The cell of a running JupyterLab that shows the report. An export has the same classes, but for `lm-Widget`.
 * @param {Element} host
 */
function liveCell(host) {
  return host.closest(".lm-Widget.jp-Notebook .jp-Cell");
}

/**
 * A kernel can add a cell only while a cell is running, so this asks the front end instead.
 * @param {Element} host
 * @param {HTMLElement} button
 */
async function insertFixedCells(host, button) {
  const offer = /** @type {HTMLElement} */ (button.closest(".fixed"));
  const sources = all(offer, "[data-copy]").map(textToCopy);
  button.toggleAttribute("disabled", true);
  ignoreRepeatedClicks();
  let above = liveCell(host);
  let added = 0;
  for (const source of sources) {
    above &&= await insertCell(above, source);
    if (above) added += 1;
  }
  const hasOrder = Boolean(offer.parentElement?.querySelector(".run-again"));
  one(offer, ".outcome").textContent = outcomeOf(added, sources.length, hasOrder);
  button.toggleAttribute("disabled", added > 0);
}

/**
 * @param {number} added
 * @param {number} wanted
 * @param {boolean} hasOrder whether the fix lists the cells to run again
 */
function outcomeOf(added, wanted, hasOrder) {
  if (added === 0) return "The notebook did not take the fix. Copy it instead.";
  if (added < wanted) return `The notebook took only ${added} of the ${wanted} cells. Copy the rest.`;
  if (hasOrder) return "Added below. Now run the cells in the order given above.";
  return "Added below. Run the fixed code in place of your own, which is unchanged.";
}

/** The rest of a double click would make another cell the active one, wherever the page has scrolled to by then. */
function ignoreRepeatedClicks() {
  const listening = new AbortController();
  /** @param {MouseEvent} event */
  const ignore = (event) => {
    if (event.detail === 1) listening.abort();
    if (event.detail <= 1) return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const type of /** @type {const} */ (["mousedown", "mouseup", "click", "dblclick"])) {
    window.addEventListener(type, ignore, { capture: true, signal: listening.signal });
  }
}

/**
 * @param {Element} above
 * @param {string} source
 * @returns {Promise<Element | null>} the new cell
 */
async function insertCell(above, source) {
  const notebook = above.closest(".jp-Notebook");
  if (!notebook || !above.matches(".jp-mod-active")) return null;
  const oldCells = all(notebook, ".jp-Cell");
  runCommand(above, "notebook:insert-cell-below", {});
  // The next command writes into the active cell, which must therefore be a new one, never the user's.
  const editor = await until(() => {
    const active = notebook.querySelector(".jp-Cell.jp-mod-active");
    return oldCells.some((cell) => cell === active) ? null : active?.querySelector(".cm-content, .CodeMirror-code");
  });
  const added = editor?.closest(".jp-Cell");
  if (!editor || !added) return null;
  const blank = editor.textContent;
  runCommand(added, "notebook:replace-selection", { text: source });
  return (await until(() => editor.textContent !== blank)) ? added : null;
}

/**
 * JupyterLab runs the command that a clicked element names. In a notebook that it does not trust, it asks first.
 * @param {Element} cell
 * @param {string} command
 * @param {object} options
 */
function runCommand(cell, command, options) {
  const link = make("span", "");
  link.dataset.commandlinkerCommand = command;
  link.dataset.commandlinkerArgs = JSON.stringify(options);
  cell.append(link);
  link.click();
  link.remove();
}

/**
 * The first truthy value of `look`, or null if none comes. The time that a dialog is open does not count.
 * @template Value
 * @param {() => Value} look
 */
async function until(look) {
  const pause = 25;
  for (let waited = 0; waited < PATIENCE_MS; waited += document.querySelector(".jp-Dialog") ? 0 : pause) {
    const value = look();
    if (value) return value;
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
  return null;
}
