// Paints the timeline's tracks on its canvas. Steps that the filter leaves out are faint.

class TimelinePainter {
  constructor(view) {
    const canvas = view.canvas;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = view.height * devicePixelRatio;
    this.view = view;
    this.style = getComputedStyle(canvas);
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(this.context, { font: `11px ${this.style.fontFamily}`, textBaseline: "middle" });
  }

  colour(hue, alpha = 1) {
    this.context.fillStyle = this.style.getPropertyValue(`--${hue}`);
    this.context.globalAlpha = alpha;
  }

  // Over the whole height, between two pixels.
  band(from, to, hue, alpha) {
    this.colour(hue, alpha);
    this.context.fillRect(Math.min(from, to), 2, Math.max(1, Math.abs(to - from)), this.view.height);
  }

  paint() {
    const { view, context } = this;
    for (const tick of view.ticks()) this.band(view.x(tick), view.x(tick) + 1, "line", 1);
    this.colour("faint");
    context.fillText("cycle", 0, 8);
    for (const row of view.rows) {
      this.colour("line", 0.4);
      context.fillRect(TIMELINE.left, row.top, view.width, row.height);
      this.colour("ink");
      context.fillText(row.name, 0, row.top + 10);
      const spans = row.spans.filter((span) => view.shows(span));
      if (row.kind === "steps") this.steps(row, spans);
      else if (row.kind === "memory") this.memory(row, spans);
      else this.use(row, spans);
    }
    const stall = chosen.stall;
    if (stall && view.shows({ start: stall.start, end: stall.start + stall.cycles })) {
      this.band(view.x(stall.start), view.x(stall.start + stall.cycles), "wait", 0.25);
    }
  }

  steps(row, spans) {
    const { view, context } = this;
    for (const { start, end, step } of spans) {
      const [left, width] = [view.x(start), view.x(end) - view.x(start)];
      this.colour(step.bound, chosen.matches.has(step) ? 0.85 : 0.15);
      context.fillRect(left, row.top, width > 3 ? width - 1 : width, row.height);
      if (width > 20 && context.measureText(step.name).width < width - 8) {
        this.colour("card");
        context.fillText(step.name, left + 4, row.top + row.height / 2);
      }
    }
    this.colour("ink");
    for (const { start, end } of spans.filter((span) => span.step === chosen.step)) {
      context.fillRect(view.x(start), row.top + row.height - 3, Math.max(2, view.x(end) - view.x(start)), 5);
    }
  }

  // Spans may be far narrower than a pixel, so each column shows the share of its cycles that were busy.
  use(row, spans) {
    const { view, context } = this;
    const shares = new Float64Array(Math.ceil(view.width));
    for (const { start, end, busy } of spans) {
      const [first, last] = [view.x(start) - TIMELINE.left, view.x(end) - TIMELINE.left];
      for (let column = Math.floor(first); column < last; column++) {
        const covered = Math.min(last, column + 1) - Math.max(first, column);
        shares[column] += (covered * busy) / (end - start);
      }
    }
    this.colour(row.kind === "dma" ? "hbm" : row.kind, 0.9);
    const floor = row.top + row.height;
    shares.forEach((share, column) => context.fillRect(TIMELINE.left + column, floor, 1, -share * row.height));
  }

  // The top of the row is left for the peak's mark.
  memory(row, spans) {
    const { view, context } = this;
    this.colour("faint");
    context.fillText(`of ${bytes(row.capacity)}`, 0, row.top + 24);
    this.colour(row.hue, 0.45);
    context.beginPath();
    for (const { start, end, step } of spans.filter((span) => span.step[row.key] > 0)) {
      const height = (step[row.key] / report[row.key]) * (row.height - 15);
      context.rect(view.x(start), row.top + row.height, view.x(end) - view.x(start), -height);
    }
    context.fill();
  }
}
