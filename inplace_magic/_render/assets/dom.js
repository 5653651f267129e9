// Small helpers over the DOM. The scripts in this folder are joined into one function, so they share these names.

/**
 * The element that the markup is known to hold.
 * @param {ParentNode} parent
 * @param {string} selector
 */
function one(parent, selector) {
  return /** @type {HTMLElement} */ (parent.querySelector(selector));
}

/**
 * @param {ParentNode} parent
 * @param {string} selector
 */
function all(parent, selector) {
  return /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);
}

/**
 * The event's target, or its nearest ancestor, that matches.
 * @param {Event} event
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
function hit(event, selector) {
  return event.target instanceof Element ? event.target.closest(selector) : null;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function make(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {HTMLElement} template */
function contentOf(template) {
  return /** @type {HTMLTemplateElement} */ (template).content;
}

/**
 * A fresh copy of the source excerpt that an element refers to.
 * @param {HTMLElement} report
 * @param {HTMLElement} referrer
 */
function sourceFor(report, referrer) {
  return contentOf(one(report, `template[data-source="${referrer.dataset.source}"]`)).cloneNode(true);
}

/**
 * Marks one button of a group as pressed, or none.
 * @param {HTMLElement[]} buttons
 * @param {number} chosen
 */
function press(buttons, chosen) {
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", String(index === chosen)));
}

/**
 * Runs the handler that a clicked button names in its `data-action`.
 * @param {HTMLElement} parent
 * @param {Record<string, (button: HTMLElement) => void>} handlers
 */
function onActions(parent, handlers) {
  parent.addEventListener("click", (event) => {
    const button = hit(event, "[data-action]");
    if (button) handlers[button.dataset.action ?? ""]?.(button);
  });
}
