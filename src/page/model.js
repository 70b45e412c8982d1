// The run's data, and the facts about it that several parts of the page use.
//
// A *profile* has the counts and shares of the whole run, of a step or of a group of steps. A *range* of cycles or of
// code addresses is `{start, end}`, and leaves its end out.

const data = JSON.parse(byId("data").textContent);
const report = data.report;
const steps = report.steps.map((step, index) => ({ ...step, ...data.steps[index], index }));
const ranSteps = steps.filter((step) => step.cycles > 0);
const secondsPerCycle = (report.seconds - report.launch_seconds) / report.cycles;

const readSpan = ([start, end, busy, step, count, longest]) => ({
  start,
  end,
  busy,
  step: steps[step],
  count,
  longest,
});
// The first track is that of the steps.
const tracks = [...data.tracks, ...data.waits].map((track) => ({ ...track, spans: track.spans.map(readSpan) }));

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const holds = (range, at) => range.start <= at && at < range.end;
const distinct = (values) => [...new Set(values.filter(Boolean))];
const greatest = (items, size) => items.reduce((best, item) => (size(item) > size(best) ? item : best), items[0]);

const waitCycles = (profile) => sum(Object.values(profile.wait_cycles));
const lostCycles = (profile) => profile.delay_cycles + waitCycles(profile);
// The compiler plans memory for steps, and not for the control code between them.
const hasMemoryPlan = (profile) => profile.peak_hbm_bytes > 0 || profile.peak_vmem_bytes > 0;
const kernelOf = (step) => data.kernels[step.code?.kernel];
const lineOf = (stepOrSource) => stepOrSource.python && withoutFolders(stepOrSource.python);
const mainSourceOf = (step) => step.sources[step.code?.main_source] ?? step.sources.at(-1);

// By the report's keys. Each has a colour of its own, which is the CSS variable of that name, and a key `*_use`.
const RESOURCES = {
  mxu: "MXU",
  mxu_weights: "MXU weights",
  vector: "vector",
  load: "load",
  store: "store",
  xlu: "XLU",
  eup: "EUP",
  scalar: "scalar",
  ...(data.target.cmem_bytes > 0 && { cmem: "CMEM" }),
  hbm: "HBM",
  dma: "DMA",
};
const boundName = (bound) => RESOURCES[bound] ?? bound;
const colourDot = (hue) => html("span", { class: "dot", style: `background: var(--${hue})` });

function describeBound(profile) {
  if (profile.bound !== "latency") return `bound by ${boundName(profile.bound)}, ${percent(profile.bound_use)} busy`;
  return `bound by latency: no unit is more than ${percent(profile.bound_use)} busy`;
}

const describeStep = (step) =>
  lines(
    step.name,
    dotted(step.scope_name, lineOf(step)),
    `${grouped(step.cycles)} cycles, ${percent(step.cycles / report.cycles)} of the run`,
    describeBound(step),
  );

const describeStall = (stall) => `${counted(stall.cycles, "cycle")} from cycle ${grouped(stall.start)}`;
