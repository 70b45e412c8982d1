// The roofline plot's kernels. Dots that would hide each other become one, which shows how many it stands for.

// A step is placed under the roof of the unit that its work needs for longer.
function rooflinePoint(step) {
  const matrixCycles = step.useful_flops / report.peak_flops_per_cycle;
  const vectorCycles = step.useful_vector_operations / report.peak_vector_operations_per_cycle;
  const isMatrix = matrixCycles > vectorCycles;
  const operations = isMatrix ? step.useful_flops : step.useful_vector_operations;
  // A kernel's operands may have been fetched under the one before, so count the traffic served during its cycles.
  const traffic = step.hbm_use * step.cycles * report.hbm_bytes_per_cycle;
  return {
    step,
    isMatrix,
    operations,
    intensity: operations / traffic,
    speed: teraPerSecond(operations / step.cycles),
  };
}

function describePoint({ step, isMatrix, operations, intensity, speed }) {
  if (operations === 0) return `no arithmetic counted, HBM ${percent(step.hbm_use)} busy`;
  const [rate, unit] = isMatrix ? ["TFLOP/s", "FLOPs"] : ["trillion vector operations a second", "operations"];
  const traffic = Number.isFinite(intensity) ? `${rounded(intensity)} ${unit} a byte` : "no HBM traffic";
  return `${rounded(speed)} ${rate}, ${traffic}`;
}

function placeOf({ step, operations, intensity, speed }, { x, y }) {
  if (operations === 0) return { x: PLOT.left + step.hbm_use * (PLOT.right - PLOT.left), y: PLOT.strip };
  return { x: Number.isFinite(intensity) ? x.at(intensity) : PLOT.gutter, y: y.at(speed) };
}

// Takes the slowest first. A point joins a dot where its own would cover much of it.
function gatherDots(points, scales) {
  const dots = [];
  for (const point of points) {
    const { x, y } = placeOf(point, scales);
    const radius = 5.5 + 6 * Math.sqrt(point.step.cycles / points[0].step.cycles);
    const host = dots.find((dot) => Math.hypot(dot.x - x, dot.y - y) < dot.radius + 0.7 * radius);
    if (host) host.points.push(point);
    else dots.push({ x, y, radius, points: [point] });
  }
  return dots;
}

// Each click picks the next of a dot's steps.
function dotElement({ x, y, radius, points }) {
  const members = points.map((point) => point.step);
  const describe = () => {
    const shown = points.find((point) => point.step === chosen.step) ?? points[0];
    const others = members.filter((step) => step !== shown.step).map((step) => step.name);
    const more = others.length > 0 && `also here: ${firstFew(others, 4)}. Each click picks the next`;
    return lines(describeStep(shown.step), describePoint(shown), more);
  };
  const side = 1.6 * radius;
  const shape = points[0].isMatrix
    ? svg("circle", { cx: x, cy: y, r: radius })
    : svg("rect", { x: x - side / 2, y: y - side / 2, width: side, height: side, rx: 2 });
  const count = points.length > 1 ? plotLabel(x, y + 3, "middle", String(points.length)) : [];
  const attributes = { class: "kernel", role: "button", "aria-label": describe(), fill: `var(--${members[0].bound})` };
  const element = svg("g", attributes, shape, count);
  const showOwnTip = () => {
    const box = element.getBoundingClientRect();
    showTip({ clientX: box.right, clientY: box.top }, describe());
  };
  onActivate(element, () => {
    pick(members[(members.indexOf(chosen.step) + 1) % members.length]);
    showOwnTip();
  });
  listen(element, { pointermove: showOwnTip, focus: showOwnTip, pointerleave: hideTip, blur: hideTip });
  return { element, members };
}

function drawRooflineLegend(kernels) {
  const bounds = distinct(kernels.map((step) => step.bound));
  const entries = bounds.map((bound) => html("span", {}, colourDot(bound), boundName(bound)));
  fill(byId("bounds"), {}, ["bound by", entries]);
  const { mxu, vector, hbm } = report.roofs;
  const figures = `MXU ${grouped(mxu)}, vector ${grouped(vector)}, HBM ${grouped(hbm)} at ${rounded(bandwidth * 1e3)} GB/s`;
  byId("roofs").append(`Cycles for the whole run at each roof: ${figures}`);
}

function drawRoofline() {
  const kernels = ranSteps.filter((step) => step.kernel !== null).sort((a, b) => b.cycles - a.cycles);
  const points = kernels.map(rooflinePoint);
  const roofs = [
    { name: "vector", speed: teraPerSecond(report.peak_vector_operations_per_cycle) },
    { name: "MXU", speed: teraPerSecond(report.peak_flops_per_cycle) },
  ];
  for (const type of ["int8", "fp8"]) {
    const peak = data.target[`${type}_flops_per_cycle`];
    if (peak > report.peak_flops_per_cycle && kernels.some((step) => step.code[`${type}_flops`] > 0)) {
      roofs.push({ name: `MXU ${type}`, speed: teraPerSecond(peak) });
    }
  }
  const scales = rooflineScales(
    roofs,
    points.filter((point) => point.operations > 0),
  );
  const plot = svg("svg", {
    viewBox: `0 0 ${PLOT.width} ${PLOT.height}`,
    role: "group",
    "aria-label": "Roofline plot",
  });
  drawGrid(plot, scales);
  drawRoofs(plot, scales, roofs);
  const layer = plot.appendChild(svg("g"));
  moveFocusByArrows(layer);

  let dots = [];
  const markPick = () =>
    dots.forEach(({ element, members }) => element.classList.toggle("picked", members.includes(chosen.step)));
  filterListeners.push(() => {
    dots = gatherDots(
      points.filter((point) => chosen.matches.has(point.step)),
      scales,
    ).map(dotElement);
    const elements = dots.map((dot) => dot.element);
    replaceChildren(layer, elements);
    setTabStop(elements);
    markPick();
  });
  pickListeners.push(markPick);
  byId("roofline").append(plot);
  drawRooflineLegend(kernels);
}
