// The slice with each link's load, a plane of x and y at a time, and its collectives.

// In pixels.
const CHIP_PITCH = 48;
const CHIP_SIDE = 12;
// In degrees. Links out of the plane point diagonally.
const ANGLES = { "+x": 0, "+y": 90, "-x": 180, "-y": 270, "+z": 315, "-z": 135, "dcn out": 45, "dcn in": 225 };

// The report has links only for the chips that were simulated. Along an axis (x, y, z or the slices) on which all chips
// do the same, the one at 0 stands for the rest.
function chipsWithLinks(slice) {
  const isAlike = [0, 1, 2, 3].map((axis) => slice.simulated_cores < slice.cores && data.alike_along.includes(axis));
  const byChip = Map.groupBy(slice.links, (link) => String(link.chip));
  const simulatedFor = (chip) => chip.map((at, axis) => (isAlike[axis] ? 0 : at));
  return { isAlike, linksOf: (chip) => byChip.get(String(simulatedFor(chip))) ?? [] };
}

function drawLink(chip, link) {
  const [from, to] = [CHIP_SIDE / 2 + 3, CHIP_PITCH / 2 - 1];
  const arrow = svg("polygon", {
    points: `${from},-4 ${to},0 ${from},4`,
    transform: `rotate(${ANGLES[link.direction]})`,
    "fill-opacity": link.use,
  });
  const tip = `${link.direction} of chip ${chip.slice(0, 3)}: ${percent(link.use)} busy with ${bytes(link.bytes)}`;
  return listen(arrow, { pointermove: (event) => showTip(event, tip), pointerleave: hideTip });
}

function drawPlane([width, depth], z, number, linksOf) {
  const plane = svg("svg", { width: width * CHIP_PITCH, height: depth * CHIP_PITCH });
  const square = { x: -CHIP_SIDE / 2, y: -CHIP_SIDE / 2, width: CHIP_SIDE, height: CHIP_SIDE, rx: 2 };
  for (let y = 0; y < depth; y++) {
    for (let x = 0; x < width; x++) {
      const chip = [x, y, z, number];
      const transform = `translate(${(x + 0.5) * CHIP_PITCH} ${(y + 0.5) * CHIP_PITCH})`;
      plane.append(svg("g", { transform }, svg("rect", square), linksOf(chip).map((link) => drawLink(chip, link))));
    }
  }
  return plane;
}

function drawCollectives(collectives) {
  const columns = [
    ["Collective", (it) => it.source.hlo_name],
    ["Time", (it) => duration(it.cycles * secondsPerCycle)],
    ["Exposed", (it) => duration(it.exposed_cycles * secondsPerCycle)],
    ["Sent", (it) => bytes(it.sent_bytes)],
    ["Busiest link", (it) => percent(it.link_use)],
    ["From", (it) => lineOf(it.source) ?? ""],
  ];
  const row = (it) => html("tr", {}, columns.map(([, cell]) => html("td", {}, cell(it))));
  const sorted = [...collectives].sort((a, b) => b.exposed_cycles - a.exposed_cycles);
  byId("collectives").append(
    html("thead", {}, html("tr", {}, columns.map(([heading]) => html("th", {}, heading)))),
    html("tbody", {}, sorted.map(row)),
  );
}

function drawSlice() {
  const slice = report.slice;
  if (!slice || slice.devices === 1) return;
  byId("slice-card").hidden = false;
  const summary = [counted(slice.devices, "device"), `the other figures are those of device ${slice.last_device}`];
  byId("slice-summary").append(dotted(...summary));
  const { isAlike, linksOf } = chipsWithLinks(slice);
  const name = (axis, size, at, noun) => size > 1 && (isAlike[axis] ? `every ${noun}` : `${noun} ${at}`);
  for (let number = 0; number < (isAlike[3] ? 1 : slice.slices); number++) {
    for (let z = 0; z < (isAlike[2] ? 1 : slice.shape[2]); z++) {
      const caption = dotted(name(3, slice.slices, number, "slice"), name(2, slice.shape[2], z, "z"));
      byId("planes").append(html("figure", {}, drawPlane(slice.shape, z, number, linksOf), html("figcaption", {}, caption)));
    }
  }
  drawCollectives(slice.collectives);
}
