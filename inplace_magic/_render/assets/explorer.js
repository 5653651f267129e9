// The graph pane of one finding: its views, the selection and its inspector, the search and the keys.

const PAN_STEP = 60;

class Explorer {
  /** @type {HTMLElement | undefined} */
  #selected;
  /** @type {Moment | null} */
  #moment = null;

  /**
   * @param {HTMLElement} report
   * @param {HTMLElement} chapter
   * @param {string} pictureStyles
   */
  constructor(report, chapter, pictureStyles) {
    this.report = report;
    this.chapter = chapter;
    this.canvas = one(chapter, ".canvas");
    this.inspector = one(chapter, ".inspector");
    this.search = /** @type {HTMLInputElement} */ (one(chapter, ".search"));
    this.matchCount = one(chapter, ".matches");
    this.tabs = all(chapter, ".views .tab");
    this.pictures = all(this.canvas, ".view").map((view) => new Picture(report, view));
    this.picture = this.pictures[0];
    this.viewport = new Viewport(this.canvas);

    this.tabs.forEach((tab, index) => tab.addEventListener("click", () => this.#showView(index)));
    this.canvas.addEventListener("click", (event) => {
      const node = hit(event, ".node");
      if (node) this.#select(node);
    });
    this.canvas.addEventListener("keydown", (event) => this.#key(event));
    this.inspector.addEventListener("keydown", (event) => event.key === "Escape" && this.#close());
    this.search.addEventListener("input", () => this.#find());
    this.search.addEventListener("keydown", (event) => event.key === "Enter" && this.#nextMatch());
    onActions(chapter, {
      "zoom-in": () => this.viewport.zoom(ZOOM_STEP),
      "zoom-out": () => this.viewport.zoom(1 / ZOOM_STEP),
      fit: () => this.viewport.fit(),
      download: () => this.picture.download(pictureStyles),
      close: () => this.#close(),
    });
    this.#showView(0);
  }

  /** @param {Moment | null} moment */
  showMoment(moment) {
    this.#moment = moment;
    const node = this.picture.showMoment(moment);
    if (node) this.viewport.reveal(node);
  }

  /** @param {string} step */
  revealStep(step) {
    const node = this.picture.stepNode(step);
    if (node) this.viewport.reveal(node);
  }

  /** @param {number} index */
  #showView(index) {
    const selectedId = this.#selected?.dataset.id;
    this.picture = this.pictures[index];
    for (const { view } of this.pictures) view.hidden = view !== this.picture.view;
    press(this.tabs, index);
    // A finding keeps the height of its first view, so that its timeline stays in place.
    const { svg } = this.chapter.matches(".clean") ? this.picture : this.pictures[0];
    this.chapter.style.setProperty("--picture-height", `${svg?.height.baseVal.value}px`);
    this.viewport.show(this.picture.svg, this.picture.focus);
    this.showMoment(this.#moment);
    this.#markMatches();
    this.#select(this.picture.byId.get(selectedId));
  }

  /** @param {HTMLElement | undefined} node */
  #select(node) {
    this.#selected?.classList.remove("selected");
    this.#selected = node;
    this.inspector.hidden = !node;
    if (!node) return;
    node.classList.add("selected");
    this.viewport.reveal(node);
    const close = make("button", "quiet", "Close");
    close.dataset.action = "close";
    this.inspector.replaceChildren(close, contentOf(this.picture.card(node)).cloneNode(true));
    this.inspector.style.setProperty("--role", getComputedStyle(node).color);
    for (const slot of all(this.inspector, ".source")) slot.append(sourceFor(this.report, slot));
    one(this.inspector, "dl").append(...this.#links(node, "inputs"), ...this.#links(node, "outputs"));
    // In a narrow report the card lies under the graph, where it may be off the screen.
    const isUnderGraph = this.inspector.getBoundingClientRect().top >= this.canvas.getBoundingClientRect().bottom;
    if (isUnderGraph) this.inspector.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {HTMLElement} node
   * @param {"inputs" | "outputs"} side
   */
  #links(node, side) {
    const links = this.picture.neighbours(node, side).map((neighbour) => {
      const link = make("button", "link", one(neighbour, "title").textContent ?? "");
      link.addEventListener("click", () => {
        this.#select(neighbour);
        // The pressed button is gone now, and the focus must not fall back to the notebook.
        this.canvas.focus({ preventScroll: true });
      });
      return link;
    });
    return links.length ? [make("dt", "", side), make("dd", side, ...links)] : [];
  }

  #close() {
    this.#select(undefined);
    this.canvas.focus({ preventScroll: true });
  }

  get #query() {
    return this.search.value.trim();
  }

  /** Whole names are all that is found where there are any, or `h` would find every `weight`. */
  #pattern() {
    const whole = patternFor(this.#query, true);
    return this.pictures.some((picture) => picture.matching(whole).length) ? whole : patternFor(this.#query, false);
  }

  #markMatches() {
    const matches = this.#query ? this.picture.matching(this.#pattern()) : [];
    for (const node of this.picture.nodes) node.classList.toggle("match", matches.includes(node));
    this.matchCount.textContent = this.#query ? `${matches.length} found` : "";
    return matches;
  }

  #find() {
    if (this.#query && !this.#markMatches().length) {
      const pattern = this.#pattern();
      const index = this.pictures.findIndex((picture) => picture.matching(pattern).length);
      if (index >= 0) this.#showView(index);
    }
    const [first] = this.#markMatches();
    if (first) this.viewport.reveal(first);
  }

  #nextMatch() {
    this.#select(this.#beside(this.#markMatches(), 1));
  }

  /**
   * The node next to the selected one in a list that wraps around.
   * @param {HTMLElement[]} nodes
   * @param {1 | -1} offset
   */
  #beside(nodes, offset) {
    const index = this.#selected ? nodes.indexOf(this.#selected) : -1;
    return index < 0 ? nodes[0] : nodes.at((index + offset) % nodes.length);
  }

  /** @param {"inputs" | "outputs"} side */
  #follow(side) {
    const from = this.#selected;
    this.#select(from ? (this.picture.neighbours(from, side)[0] ?? from) : this.picture.focus);
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const { viewport, picture } = this;
    const isPanning = event.shiftKey;
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => (isPanning ? viewport.pan(0, PAN_STEP) : this.#follow("inputs")),
      ArrowDown: () => (isPanning ? viewport.pan(0, -PAN_STEP) : this.#follow("outputs")),
      ArrowLeft: () => (isPanning ? viewport.pan(PAN_STEP, 0) : this.#select(this.#beside(picture.nodes, -1))),
      ArrowRight: () => (isPanning ? viewport.pan(-PAN_STEP, 0) : this.#select(this.#beside(picture.nodes, 1))),
      "+": () => viewport.zoom(ZOOM_STEP),
      "=": () => viewport.zoom(ZOOM_STEP),
      "-": () => viewport.zoom(1 / ZOOM_STEP),
      0: () => viewport.fit(),
      "/": () => this.search.focus(),
      Escape: () => this.#close(),
    };
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  }
}
