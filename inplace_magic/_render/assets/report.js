// The entry point: replaces each static copy of a report with the interactive one.

/** How long a front end may take to attach an output whose script it has run. */
const ATTACHING_MS = 10_000;

/**
 * @param {string} name the class of the static report
 * @param {string} markup
 * @param {string} pageStyles for the page around the report
 */
async function upgrade(name, markup, pageStyles) {
  for (const host of await staticCopies(name)) {
    if (host.shadowRoot) continue; // the script of another copy came first
    const root = host.attachShadow({ mode: "open" });
    root.innerHTML = markup;
    host.replaceChildren(make("style", "", pageStyles));
    const report = one(root, ".report");
    followTheme(host, report);
    wireChapters(report, one(root, "style").textContent ?? "");
    onActions(report, { unfold: (button) => requestUnfolding(host, button) });
    for (const button of all(report, "[data-copy]")) button.addEventListener("click", () => copy(button));
    for (const offer of all(report, "[data-changes]")) wireOffer(host, offer);
    keepKeys(panelAround(host) ?? host);
    askColabForRoom(host);
    if (!panelAround(host)) showAnswer(host, report);
  }
}

/**
 * The copies of a report that are still static: a notebook can show one output in several places.
 * The classic notebook's widgets run a script before its output is in the page, so this waits for one.
 * @param {string} name
 */
async function staticCopies(name) {
  const pause = 50;
  for (let waited = 0; waited < ATTACHING_MS; waited += pause) {
    const hosts = all(document, `.${name}`).filter((host) => !host.shadowRoot);
    if (hosts.length) return hosts;
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
  return [];
}

/**
 * Light text means a dark page, whatever the front end.
 * @param {HTMLElement} host
 * @param {HTMLElement} report
 */
function followTheme(host, report) {
  const update = () => {
    const [red, green, blue] = getComputedStyle(host).color.match(/[\d.]+/g)?.map(Number) ?? [];
    report.classList.toggle("dark", 0.3 * red + 0.59 * green + 0.11 * blue > 140);
  };
  update();
  host.addEventListener("transitionend", update);
  report.addEventListener("animationend", update);
}

/**
 * @param {HTMLElement} report
 * @param {string} pictureStyles
 */
function wireChapters(report, pictureStyles) {
  const [tabs, chapters] = [all(report, ".chapters .tab"), all(report, ".chapter")];
  /** @param {number} chosen */
  const show = (chosen) => {
    press(tabs, chosen);
    chapters.forEach((chapter, index) => (chapter.hidden = index !== chosen));
  };
  tabs.forEach((tab, index) => tab.addEventListener("click", () => show(index)));
  show(0);
  for (const chapter of chapters.filter((chapter) => chapter.querySelector(".explorer"))) {
    const explorer = new Explorer(report, chapter, pictureStyles);
    linkSteps(chapter, explorer);
    for (const timeline of all(chapter, ".timeline")) wireTimeline(report, timeline, explorer);
  }
}

/**
 * An excerpt, its node and its event highlight each other.
 * @param {HTMLElement} chapter
 * @param {Explorer} explorer
 */
function linkSteps(chapter, explorer) {
  const parts = all(chapter, "[data-step]");
  /** @param {string | undefined} step */
  const highlight = (step) => parts.forEach((part) => part.classList.toggle("linked", part.dataset.step === step));
  for (const part of parts) {
    for (const type of ["pointerenter", "focus"]) part.addEventListener(type, () => highlight(part.dataset.step));
    for (const type of ["pointerleave", "blur"]) part.addEventListener(type, () => highlight(undefined));
  }
  for (const step of all(chapter, ".step")) {
    step.addEventListener("focus", () => explorer.revealStep(step.dataset.step ?? ""));
  }
}
