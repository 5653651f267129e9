// One view of the graph: its nodes, how they connect, and how they look at a moment of the timeline.

/**
 * @typedef {object} Moment
 * @property {number[]} ticks the first and last of its event
 * @property {string | undefined} step the number of the excerpt that it is
 * @property {string | undefined} version of the tensor, afterwards
 * @property {boolean} isFinal whether it is the backward that needs the tensor
 */

class Picture {
  /**
   * @param {HTMLElement} report
   * @param {HTMLElement} view
   */
  constructor(report, view) {
    this.report = report;
    this.view = view;
    this.svg = view.querySelector("svg");
    this.nodes = all(view, ".node");
    this.edges = all(view, ".edge");
    this.byId = new Map(this.nodes.map((node) => [node.dataset.id, node]));
    this.versions = view.querySelector(".mutated .version")?.firstChild;
    this.allVersions = this.versions?.textContent ?? "";
    // Taken now, so that a download is free of the selection and the timeline.
    this.pristine = /** @type {Element | undefined} */ (this.svg?.cloneNode(true));
  }

  /** The node to open on. */
  get focus() {
    return this.byId.get(this.view.dataset.focus) ?? this.stepNode("1") ?? this.nodes[0];
  }

  /** @param {string} step */
  stepNode(step) {
    return this.nodes.find((node) => node.dataset.step === step);
  }

  /** @param {HTMLElement} node */
  card(node) {
    const number = this.view.dataset.cards?.split(" ")[this.nodes.indexOf(node)];
    return one(this.report, `template[data-card="${number}"]`);
  }

  /**
   * @param {HTMLElement} node
   * @param {"inputs" | "outputs"} side
   */
  neighbours(node, side) {
    const [near, far] = side === "inputs" ? ["head", "tail"] : ["tail", "head"];
    const edges = this.edges.filter((edge) => edge.dataset[near] === node.dataset.id);
    // The failing path comes first, so that the arrow keys follow it.
    edges.sort((a, b) => Number(b.matches(".stale-path")) - Number(a.matches(".stale-path")));
    return edges.flatMap((edge) => this.byId.get(edge.dataset[far]) ?? []);
  }

  /** @param {RegExp} pattern from `patternFor` */
  matching(pattern) {
    return this.nodes.filter((node) => {
      const card = this.card(node);
      const texts = [...all(node, "title, text"), ...all(contentOf(card), "dd:not(.training)")];
      const words = [card.dataset.keywords, ...texts.map((each) => each.textContent)];
      return pattern.test(dotted(words.join("\n")));
    });
  }

  /**
   * Fades what has not happened yet and lights what is happening; with null, shows everything.
   * @param {Moment | null} moment
   * @returns {HTMLElement | undefined} the node that matters most at that moment
   */
  showMoment(moment) {
    for (const node of this.nodes) {
      const [first, last] = ticksOf(node);
      const isRunning = moment && first <= moment.ticks[1] && last >= moment.ticks[0];
      const isInvolved = moment && node.matches(moment.isFinal ? ".stale-path:not(.write)" : ".mutated");
      node.classList.toggle("future", moment !== null && first > moment.ticks[1]);
      node.classList.toggle("now", Boolean(isRunning || (moment?.step && isInvolved)));
    }
    // An op's result exists once the op has run.
    const tensor = this.byId.get("tensor");
    const makers = tensor ? this.neighbours(tensor, "inputs").filter((node) => !node.matches(".write")) : [];
    if (makers.some((maker) => maker.matches(".future"))) tensor?.classList.add("future");
    for (const edge of this.edges) {
      const ends = [edge.dataset.tail, edge.dataset.head].map((id) => this.byId.get(id));
      edge.classList.toggle("future", ends.some((node) => node?.matches(".future")));
    }
    if (this.versions) this.versions.textContent = moment ? versionAt(moment) : this.allVersions;
    return moment?.step ? this.stepNode(moment.step) : this.nodes.filter((node) => node.matches(".now")).pop();
  }

  /** @param {string} styles */
  download(styles) {
    if (!this.pristine) return;
    const copy = /** @type {Element} */ (this.pristine.cloneNode(true));
    copy.prepend(Object.assign(document.createElementNS(copy.namespaceURI, "style"), { textContent: styles }));
    const text = new XMLSerializer().serializeToString(copy);
    const href = `data:image/svg+xml,${encodeURIComponent(text)}`;
    Object.assign(make("a", ""), { href, download: "autograd-graph.svg" }).click();
  }
}

/**
 * What finds a query within a name, or only as a whole name. `layers[1]` finds `layers[10]` in neither way.
 * @param {string} query
 * @param {boolean} isWhole
 */
function patternFor(query, isWhole) {
  const wanted = dotted(query);
  const literal = wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  if (isWhole) return new RegExp(`(?<!\\w)${literal}(?!\\w)`, "i");
  return new RegExp(/\.\d+$/.test(wanted) ? `${literal}(?!\\d)` : literal, "i");
}

/**
 * Indices as torch spells them in a module's name: "layers.2" for "layers[2]".
 * @param {string} name
 */
function dotted(name) {
  return name.replace(/\[['"]?(\w+)['"]?\]/g, ".$1");
}

/**
 * Empty for what has no place in time, so that every comparison with it is false.
 * @param {HTMLElement} element
 */
function ticksOf(element) {
  return element.dataset.ticks?.split(" ").map(Number) ?? [];
}

/** @param {Moment} moment */
function versionAt(moment) {
  return moment.version === undefined ? "…" : `v${moment.version}`;
}
