// Everything that reaches outside the report: the clipboard, the panel's controls and the notebook's cells.

const PATIENCE_MS = 1500;

/** @param {HTMLElement} button */
function textToCopy(button) {
  return /** @type {string} */ (JSON.parse(button.dataset.copy ?? ""));
}

/** @param {HTMLElement} button */
async function copy(button) {
  const text = textToCopy(button);
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Pages served over plain HTTP, and most iframes, have only the old way.
    const field = make("textarea", "", text);
    button.after(field);
    field.select();
    isCopied = document.execCommand("copy");
    field.remove();
    button.focus();
  }
  const label = (button.dataset.label ??= button.textContent ?? "");
  button.textContent = isCopied ? "Copied" : "The browser refused to copy";
  setTimeout(() => (button.textContent = label), PATIENCE_MS);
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
 * A kernel can add a cell only while a cell is running, so this asks the front end instead.
 * @param {Element} host
 * @param {HTMLElement} button
 */
async function insertFixedCells(host, button) {
  const offer = /** @type {HTMLElement} */ (button.parentElement);
  const sources = all(offer, "[data-copy]").map(textToCopy);
  let above = host.closest(".jp-Notebook .jp-Cell");
  for (const source of sources) above &&= await insertCell(above, source);
  one(offer, ".outcome").textContent = above
    ? "Added below. Your own cell is unchanged."
    : "This notebook does not let the panel add a cell. Copy it from here:";
  if (!above) one(offer, "details").setAttribute("open", "");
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
