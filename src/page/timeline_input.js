// What the pointer and the keyboard do on the timeline.

// A click waits this long, in case it is the first of two.
const DOUBLE_CLICK_MS = 300;
// In pixels: how far the pointer may move in a click, and how near it must be to a thin stall.
const SLACK = 4;

// The row, the span and the step under the pointer, any of which may be missing.
function targetOf(view, { offsetX, offsetY }) {
  const row = view.rowAt(offsetY);
  if (!row || offsetX < TIMELINE.left) return {};
  const cycle = view.cycleAt(offsetX);
  const stepSpan = tracks[0].spans.find((span) => holds(span, cycle));
  let span = row.spans.find((each) => holds(each, cycle));
  if (!span && row.kind === "wait") {
    const [start, end] = [view.cycleAt(offsetX - SLACK), view.cycleAt(offsetX + SLACK)];
    span = greatest(
      row.spans.filter((each) => each.end > start && each.start < end),
      (each) => each.busy,
    );
  }
  return { row, span, stepSpan };
}

const describeCycles = (span) => `cycles ${grouped(span.start)} to ${grouped(span.end)}`;

function describeWait(row, span) {
  const stall = span.longest;
  const merged = `${grouped(span.count)} stalls, which lost ${grouped(span.busy)} of ${describeCycles(span)}`;
  const heading = span.count > 1 ? `${row.name}: ${merged}. The longest` : row.name;
  return lines(
    `${heading}: ${describeStall(stall)}`,
    `waited for ${stall.cause}`,
    `in ${steps[stall.step].name}. Click to see bundle ${hex(stall.address)}`,
  );
}

function describeTarget({ row, span, stepSpan }) {
  if (row?.kind === "wait" && span) return describeWait(row, span);
  if (!stepSpan) return null;
  const { step, count } = stepSpan;
  const merged = `${grouped(count)} runs of steps are merged in ${describeCycles(stepSpan)}, among them`;
  if (row.kind === "steps") return lines(count > 1 && merged, describeStep(step));
  const during = `${count > 1 ? merged : "during"} ${step.name}`;
  if (row.kind === "memory") {
    const figure = hasMemoryPlan(step) ? bytes(step[row.key]) : "no figure, as memory is planned only for steps";
    return lines(during, `${row.name}: ${figure}`);
  }
  if (!span) return lines(`${row.name}: ${row.kind === "wait" ? "no stall" : "idle"}`, during);
  return lines(
    `${row.name}: busy for ${percent(span.busy / (span.end - span.start))} of ${describeCycles(span)}`,
    during,
  );
}

function pickTarget({ row, span, stepSpan }) {
  if (row?.kind === "wait" && span) pickStall(span.longest);
  else if (stepSpan) pick(stepSpan.step);
}

// `draw` takes the pixels that are being dragged over, if any.
function followPointer(view, draw) {
  let dragStart = null;
  let pendingClick = null;
  let beforeClick = { ...chosen };
  listen(view.canvas, {
    pointerdown(event) {
      if (event.button !== 0) return;
      clearTimeout(pendingClick);
      dragStart = event.offsetX;
      view.canvas.setPointerCapture(event.pointerId);
    },
    pointermove(event) {
      if (dragStart === null) return showTip(event, describeTarget(targetOf(view, event)));
      hideTip();
      draw([dragStart, event.offsetX]);
    },
    pointerup(event) {
      if (dragStart === null) return;
      if (Math.abs(event.offsetX - dragStart) > SLACK) {
        const [from, to] = [view.cycleAt(dragStart), view.cycleAt(event.offsetX)];
        view.centre((from + to) / 2, Math.abs(to - from));
      } else {
        const target = targetOf(view, event);
        pendingClick = setTimeout(() => pickTarget(target), DOUBLE_CLICK_MS);
      }
      dragStart = null;
      draw();
    },
    pointercancel() {
      dragStart = null;
      draw();
    },
    click(event) {
      if (event.detail === 1) beforeClick = { ...chosen };
    },
    dblclick() {
      clearTimeout(pendingClick);
      // The first click of a slow pair has picked already.
      if (chosen.step !== beforeClick.step) pick(beforeClick.step, beforeClick.stall);
      view.showAll();
      draw();
    },
    pointerleave: hideTip,
  });
}

function followKeys(view, draw) {
  const actions = {
    "+": () => view.zoom(2),
    "=": () => view.zoom(2),
    "-": () => view.zoom(0.5),
    0: () => view.showAll(),
    ArrowLeft: () => view.pan(-0.25),
    ArrowRight: () => view.pan(0.25),
  };
  const act = (key) => {
    actions[key]();
    draw();
  };
  view.canvas.addEventListener("keydown", (event) => {
    if (!(event.key in actions) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act(event.key);
  });
  for (const control of byId("zoom").children) control.addEventListener("click", () => act(control.dataset.key));
}
