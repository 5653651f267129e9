// The buttons that copy text.

const COPIED_MS = 1500;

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
  setTimeout(() => (button.textContent = label), COPIED_MS);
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
