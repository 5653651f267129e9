// The buttons that put a fix into the notebook. They run nothing. fix_markup.py has their words.

/**
 * One cell that a fix edits.
 * @typedef {object} Change
 * @property {string | null} count the cell's execution count when it ran
 * @property {string} old
 * @property {string} fixed
 */

/**
 * Shows the button that this front end can serve, if any.
 * @param {HTMLElement} host
 * @param {HTMLElement} offer
 */
function wireOffer(host, offer) {
  /** @type {Change[]} */
  const changes = JSON.parse(offer.dataset.changes ?? "");
  const [replace, undo, insert] = ["replace", "undo", "insert"].map((name) => one(offer, `[data-action="${name}"]`));
  replace.hidden = !notebookOf(host);
  insert.hidden = !colab()?.notebook?.addCell;

  /** @param {string} outcome */
  const say = (outcome) => {
    for (const line of all(offer, "[data-outcome]")) line.hidden = line.dataset.outcome !== outcome;
  };
  /** @type {(Element | undefined)[]} */
  let cells = [];
  onActions(offer, {
    replace: () => {
      cells = changes.map((change) => findCell(host, change));
      if (!rewriteCells(cells, changes, "old", "fixed")) return say("not-found");
      undo.hidden = false;
      replace.toggleAttribute("disabled", true);
      say(cells.every((cell) => cell?.contains(host)) ? "replaced-here" : "replaced");
    },
    undo: () => {
      if (!rewriteCells(cells, changes, "fixed", "old")) return say("not-undone");
      undo.hidden = true;
      replace.toggleAttribute("disabled", false);
      say("undone");
    },
    insert: async () => {
      insert.toggleAttribute("disabled", true);
      try {
        for (const { fixed } of changes) await colab().notebook.addCell(fixed, "code");
        say("inserted");
      } catch {
        say("not-inserted");
      }
    },
  });
}

/**
 * The cell with the change's count and its old text. A cell that has run again has lost its count,
 * and is then found by its text alone, provided that no other cell has the same.
 * @param {HTMLElement} host
 * @param {Change} change
 */
function findCell(host, change) {
  const notebook = notebookOf(host);
  const cells = notebook ? codeCellsOf(notebook) : [];
  const counted = cells.filter((cell) => promptOf(cell) === change.count);
  const matches = (counted.length ? counted : cells).filter((cell) => editorWith(cell, change.old));
  return matches.length === 1 ? matches[0] : undefined;
}

/**
 * Gives each cell its other text, or changes none of them. Returns whether it did.
 * @param {(Element | undefined)[]} cells one for each change
 * @param {Change[]} changes
 * @param {"old" | "fixed"} from
 * @param {"old" | "fixed"} to
 */
function rewriteCells(cells, changes, from, to) {
  const editors = cells.map((cell, index) => cell?.isConnected && editorWith(cell, changes[index][from]));
  const areDistinct = new Set(cells).size === cells.length;
  if (!areDistinct || !editors.every((editor) => editor && !editor.isReadOnly)) return false;
  editors.forEach((editor, index) => editor && editor.write(changes[index][to]));
  return true;
}

/**
 * The cell's editor, if it holds this text. IPython's history drops the empty lines at a cell's end.
 * @param {Element} cell
 * @param {string} text
 */
function editorWith(cell, text) {
  const editor = editorOf(cell);
  return editor?.read().trimEnd() === text.trimEnd() ? editor : null;
}
