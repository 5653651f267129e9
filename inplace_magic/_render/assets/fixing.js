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
  /** @type {CodeCell[]} */
  let cells = [];
  onActions(offer, {
    replace: async () => {
      replace.toggleAttribute("disabled", true);
      const candidates = await codeCellsAround(host);
      cells = changes.flatMap((change) => findCell(candidates, change) ?? []);
      const isReplaced = rewriteCells(cells, changes, "old", "fixed");
      undo.hidden = !isReplaced;
      replace.toggleAttribute("disabled", isReplaced);
      if (!isReplaced) return say("not-found");
      say(cells.every((cell) => cell.node.contains(host)) ? "replaced-here" : "replaced");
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
 * @param {CodeCell[]} cells
 * @param {Change} change
 */
function findCell(cells, change) {
  const counted = cells.filter((cell) => cell.prompt === change.count);
  const matches = (counted.length ? counted : cells).filter((cell) => hasText(cell, change.old));
  return matches.length === 1 ? matches[0] : null;
}

/**
 * Gives each cell its other text, or changes none of them. Returns whether it did.
 * @param {CodeCell[]} cells
 * @param {Change[]} changes
 * @param {"old" | "fixed"} from
 * @param {"old" | "fixed"} to
 */
function rewriteCells(cells, changes, from, to) {
  if (new Set(cells).size !== changes.length) return false;
  if (cells.some((cell) => !cell.node.isConnected || cell.editor.isReadOnly)) return false;
  if (!cells.every((cell, index) => hasText(cell, changes[index][from]))) return false;
  cells.forEach((cell, index) => cell.editor.write(changes[index][to]));
  return true;
}

/**
 * Whether the cell holds this text now. IPython's history drops the empty lines at a cell's end.
 * @param {CodeCell} cell
 * @param {string} text
 */
function hasText(cell, text) {
  return cell.editor.read().trimEnd() === text.trimEnd();
}
