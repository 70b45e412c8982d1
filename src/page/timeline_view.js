// Where things lie on the timeline: its rows, and the range of cycles that is in view.

// In pixels: the width of the rows' names, the height of the axis, the gap between rows and the width of a digit.
// `leastCycles` is the closest zoom.
const TIMELINE = { left: 104, axis: 20, gap: 3, digit: 7, leastCycles: 16 };

function timelineRows() {
  const shownTracks = tracks.filter((track) => track.kind !== "wait" || track.spans.length > 0);
  const memory = { kind: "memory", spans: tracks[0].spans, height: 50 };
  const rows = [
    ...shownTracks.map((track) => ({ ...track, height: track.kind === "steps" ? 24 : 20 })),
    { ...memory, name: "VMEM in use", key: "peak_vmem_bytes", capacity: data.target.vmem_bytes, hue: "vector" },
    { ...memory, name: "HBM in use", key: "peak_hbm_bytes", capacity: data.target.hbm_bytes, hue: "hbm" },
  ];
  let top = TIMELINE.axis;
  for (const row of rows) {
    row.top = top;
    top += row.height + TIMELINE.gap;
  }
  return rows;
}

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

class TimelineView {
  rows = timelineRows();
  height = this.rows.at(-1).top + this.rows.at(-1).height;
  start = 0;
  end = report.cycles;

  constructor(canvas) {
    this.canvas = canvas;
  }

  get cycles() {
    return this.end - this.start;
  }

  get width() {
    return Math.max(1, this.canvas.clientWidth - TIMELINE.left);
  }

  x(cycle) {
    return TIMELINE.left + clamp((cycle - this.start) / this.cycles, 0, 1) * this.width;
  }

  cycleAt(x) {
    return this.start + clamp((x - TIMELINE.left) / this.width, 0, 1) * this.cycles;
  }

  rowAt(y) {
    return this.rows.find((row) => row.top <= y && y < row.top + row.height + TIMELINE.gap);
  }

  shows(range) {
    return range.end > this.start && range.start < this.end;
  }

  // Keeps within the run.
  centre(middle, cycles) {
    const length = Math.min(report.cycles, Math.max(TIMELINE.leastCycles, Math.round(cycles)));
    this.start = clamp(Math.round(middle - length / 2), 0, report.cycles - length);
    this.end = this.start + length;
  }

  zoom(factor) {
    this.centre(this.start + this.cycles / 2, this.cycles / factor);
  }

  pan(share) {
    this.centre(this.start + (0.5 + share) * this.cycles, this.cycles);
  }

  showAll() {
    this.centre(0, report.cycles);
  }

  // Round numbers of cycles, far enough apart for their labels.
  ticks() {
    const labelWidth = 24 + TIMELINE.digit * grouped(this.end).length;
    const rough = Math.max(1, (this.cycles * labelWidth) / this.width);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const interval = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
    const ticks = [];
    for (let tick = Math.ceil(this.start / interval) * interval; tick < this.end; tick += interval) ticks.push(tick);
    return ticks;
  }
}
