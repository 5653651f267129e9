// Keeps what is typed in a report from the notebook, which would take it for shortcuts: "x" cuts a cell.

/** Notebook 7 sees a key before its target does. It passes over a key from within an element with this attribute. */
const NO_SHORTCUTS = "data-lm-suppress-shortcuts";

/**
 * Of the keys pressed in the area, only saving reaches the notebook.
 * @param {HTMLElement} area a report, or the panel around it
 */
function keepKeys(area) {
  if (area.hasAttribute("tabindex")) return; // the panel outlives each report that it draws
  // A click on plain text would otherwise give the focus to the cell.
  area.tabIndex = 0;
  area.addEventListener("keydown", (event) => isSave(event) || event.stopPropagation());

  let visit = new AbortController();
  area.addEventListener("focusin", () => {
    visit.abort();
    visit = new AbortController();
    const options = { capture: true, signal: visit.signal };
    window.addEventListener("keydown", (event) => claimKey(area, event), options);
    for (const type of ["pointerdown", "focusin"]) {
      window.addEventListener(type, (event) => event.composedPath().includes(area) || visit.abort(), options);
    }
  });
}

/**
 * Runs before the notebook sees a key, from when the user enters the area until they go elsewhere.
 * @param {HTMLElement} area
 * @param {KeyboardEvent} event
 */
function claimKey(area, event) {
  area.toggleAttribute(NO_SHORTCUTS, !isSave(event));
  // The focus falls to the body when its control is disabled, hidden or drawn again.
  if (event.target === document.body && area.isConnected && !isSave(event)) {
    event.stopPropagation();
    area.focus({ preventScroll: true });
  }
}

/** @param {KeyboardEvent} event */
function isSave(event) {
  return (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "s";
}
