// The timeline put together. What is to be read or clicked lies over its canvas as elements.

function tickLabels(view) {
  const fits = (tick) => view.x(tick) + 4 + TIMELINE.digit * grouped(tick).length < view.canvas.clientWidth;
  const label = (tick) => html("span", { class: "tick", style: `left: ${view.x(tick) + 4}px` }, grouped(tick));
  return view.ticks().filter(fits).map(label);
}

// Points at the first step that reaches a memory's peak. The text goes on the side with more room.
function peakMark(view, row) {
  const step = ranSteps.find((each) => each[row.key] === report[row.key]);
  if (!step || report[row.key] === 0 || !view.shows(step.first_run)) return [];
  const x = (view.x(step.first_run.start) + view.x(step.first_run.end)) / 2;
  const text = `peak ${bytes(report[row.key])} in ${step.name}`;
  const isOnLeft = x < TIMELINE.left + view.width / 2;
  const side = isOnLeft ? `left: ${x - 5}px` : `right: ${view.canvas.clientWidth - x - 5}px`;
  const attributes = { class: "peak", style: `top: ${row.top}px; ${side}` };
  return [button(attributes, () => pick(step), isOnLeft ? `▼ ${text}` : `${text} ▼`)];
}

// A zoomed view moves to the pick, unless some of it is in view.
function revealPick(view) {
  const { step, stall } = chosen;
  if (stall) {
    if (!holds(view, stall.start)) view.centre(stall.start, view.cycles);
  } else if (step.first_run && !tracks[0].spans.some((span) => span.step === step && view.shows(span))) {
    view.centre((step.first_run.start + step.first_run.end) / 2, view.cycles);
  }
}

function drawTimeline() {
  const view = new TimelineView(byId("timeline"));
  view.canvas.style.height = `${view.height}px`;
  let markedLayout = null;

  function draw(dragged) {
    const painter = new TimelinePainter(view);
    painter.paint();
    if (dragged) painter.band(dragged[0], dragged[1], "mxu", 0.2);
    // Marks are kept while they are right, so that one of them can keep the focus.
    const layout = [view.start, view.end, view.width].join();
    if (layout === markedLayout) return;
    markedLayout = layout;
    const peaks = view.rows.filter((row) => row.kind === "memory").flatMap((row) => peakMark(view, row));
    replaceChildren(byId("marks"), [tickLabels(view), peaks]);
    byId("in-view").textContent = `${describeCycles(view)}, ${duration(view.cycles * secondsPerCycle)}`;
  }

  followPointer(view, draw);
  followKeys(view, draw);
  pickListeners.push(() => {
    revealPick(view);
    draw();
  });
  filterListeners.push(() => draw());
  new ResizeObserver(() => draw()).observe(view.canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());
}
