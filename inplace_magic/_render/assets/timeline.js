// Steps through a finding's events, and has the graph show each moment.

/**
 * @param {HTMLElement} report
 * @param {HTMLElement} timeline
 * @param {Explorer} explorer
 */
function wireTimeline(report, timeline, explorer) {
  const events = all(timeline, ".event");
  const caption = one(timeline, ".moment");
  const invitation = caption.textContent ?? "";
  const NONE = -1;
  let current = NONE;

  /** @param {number} index */
  function goTo(index) {
    const event = events[index];
    current = event ? index : NONE;
    press(events, current);
    if (!event) {
      caption.replaceChildren(invitation);
      explorer.showMoment(null);
      return;
    }
    const { step, version, source } = event.dataset;
    caption.replaceChildren(source ? sourceFor(report, event) : event.title);
    caption.style.setProperty("--role", getComputedStyle(one(event, ".dot")).backgroundColor);
    explorer.showMoment({ ticks: ticksOf(event), step, version, isFinal: event.matches(".needed") });
  }

  // Past either end lies the whole picture again.
  const earlier = () => goTo((current === NONE ? events.length : current) - 1);
  const later = () => goTo(current + 1);

  events.forEach((event, index) => event.addEventListener("click", () => goTo(index === current ? NONE : index)));
  onActions(timeline, { earlier, later });
  timeline.addEventListener("keydown", (event) => {
    const action = { ArrowLeft: earlier, ArrowRight: later, Escape: () => goTo(NONE) }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    if (hit(event, ".event")) events[current]?.focus({ preventScroll: true });
  });
}
